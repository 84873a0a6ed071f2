"""A calibrated detector, and its verdicts."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float

from trait_jax import calibration, saving
from trait_jax.arrays import (
    PyTree,
    count,
    finite_rows,
    in_batches,
    select,
)
from trait_jax.compiling import jit
from trait_jax.history import History
from trait_jax.inputs import InputSpec
from trait_jax.models import Apply
from trait_jax.padding import Padding
from trait_jax.recipes import Reading, Scorer
from trait_jax.streams import is_stream, spool


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Verdict:
    """A detector's answer for a batch.

    Attributes:
        prediction: The target's outputs, so that nobody runs it twice.
        score: Higher is more suspicious. Infinite where the input or its score was not finite.
        threshold: The score above which an input is rejected.
        p_value: The share of benign inputs that score at least as high.
        rejected: Whether `score > threshold`.
    """

    prediction: PyTree
    score: Float[Array, " batch"]
    threshold: Float[Array, ""]
    p_value: Float[Array, " batch"]
    rejected: Bool[Array, " batch"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """A calibrated detector, made by `fit` or `load`.

    It is a pytree, so pass it to a jitted function as an argument:
    `jax.jit(lambda detector, x: detector(x))`. Keep it, and its raw scores, secret.

    Attributes:
        history: The checkpoints it kept.
        benign_scores: The calibration scores, sorted.
        probe: Made-up inputs, with which `load` recognises the model.
    """

    history: History
    scorer: Scorer
    benign_scores: jax.Array
    threshold: jax.Array
    frr: jax.Array
    probe: PyTree
    spec: InputSpec = field(metadata={"static": True})

    def __call__(self, x: PyTree) -> Verdict:
        """`x` is a batch, which may be memory-mapped, or an iterator of batches."""
        prediction, score, p_value, rejected = self._each(self._judge, x)
        return Verdict(prediction, score, self.threshold, p_value, rejected)

    def score(self, x: PyTree) -> Float[Array, " batch"]:
        """Higher is more suspicious. Differentiable in `x`."""
        return self(x).score

    def features(self, x: PyTree) -> dict[str, jax.Array]:
        """The stages or signals behind the score, by name. Differentiable in `x`."""
        return self._each(self._features, x)

    def shard(
        self, mesh: Mesh, *, checkpoints: str | None = None, batch: str | None = None
    ) -> "Detector":
        """The same detector on a mesh of devices; see `History.shard`."""
        history = self.history.shard(mesh, checkpoints=checkpoints, batch=batch)
        assert history.placement is not None
        rest = history.placement.everywhere(replace(self, history=None))  # type: ignore[arg-type]
        return replace(rest, history=history)

    def with_frr(self, frr: float) -> "Detector":
        """The same detector at another false-rejection rate. Nothing is refitted."""
        threshold = calibration.threshold(self.benign_scores, frr)
        return replace(self, threshold=threshold, frr=jnp.asarray(frr, float))

    def recalibrate(self, benign: PyTree, frr: float | None = None) -> "Detector":
        """The same scores, calibrated on new benign inputs that it was not fitted on."""
        return self.calibrated_on(self.score(benign), self.preset if frr is None else frr)

    @property
    def preset(self) -> float:
        """`frr` as the number that was asked for."""
        return float(str(np.asarray(self.frr)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained folder, atomically. It may replace only another detector."""
        saving.save(path, vars(self))

    def __repr__(self) -> str:
        return f"Detector({type(self.scorer).__name__}, {self.history})"

    def calibrated_on(self, scores: jax.Array, frr: float) -> "Detector":
        require_finite(np.isfinite(scores), "get no finite score")
        return replace(self, benign_scores=calibration.lift_ties(scores)).with_frr(frr)

    def _each(self, function: Callable[[PyTree], PyTree], x: PyTree) -> PyTree:
        """A batch at a time, each in the fitted types and of a length that is compiled already."""
        spec, padding = self.spec, self.spec.padding
        if is_stream(x):
            x, uneven = spool(x)
            require_even(uneven, padding)
        x = spec.check(x)
        if padding is None:
            return in_batches(lambda rows: function(spec.cast(rows)), x)

        def at(length: int) -> PyTree:
            return in_batches(lambda rows: function(padding.resized(spec.cast(rows), length)), x)

        needed, rounded = spec.lengths(x)
        if needed < rounded:
            with suppress(ValueError):  # The model may have a longest length between the two.
                return at(rounded)
        return at(needed)

    @jit
    def _judge(self, x: PyTree) -> tuple[PyTree, jax.Array, jax.Array, jax.Array]:
        prediction, score, _ = self._reading(x)
        p_value = calibration.p_values(self.benign_scores, score)
        return prediction, score, p_value, score > self.threshold

    @jit
    def _features(self, x: PyTree) -> dict[str, jax.Array]:
        return self._reading(x).features

    def _reading(self, x: PyTree) -> Reading:
        """The scorer's reading, failing closed."""
        if not count(x):
            shapes = jax.eval_shape(
                self._reading, jax.tree.map(lambda a: a.sum(0, a.dtype)[None], x)
            )
            return jax.tree.map(lambda leaf: jnp.zeros((0, *leaf.shape[1:]), leaf.dtype), shapes)
        x = x if self.spec.padding is None else self.spec.padding.blank(x)
        finite = finite_rows(x)
        prediction, score, features = self.history.run(
            lambda history, scorer, x: scorer(history, x),
            self.scorer,
            select(finite, x, jax.tree.map(jnp.zeros_like, x)),
        )

        def void(leaf: jax.Array) -> jax.Array:
            is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
            return select(finite, leaf, jnp.nan) if is_float else leaf

        prediction, features = jax.tree.map(void, (prediction, features))
        return Reading(
            prediction, jnp.where(finite & jnp.isfinite(score), score, jnp.inf), features
        )


def require_finite(finite: jax.Array | np.ndarray, problem: str) -> None:
    if len(rows := np.flatnonzero(~finite)):
        raise ValueError(f"{len(rows)} benign inputs {problem}, the first at row {rows[0]}.")


def require_even(uneven: bool, padding: Padding | None) -> None:
    if uneven and padding is None:
        raise ValueError("The batches differ in shape, and no mask or lengths go with them.")


def load(
    path: str | os.PathLike[str],
    apply: Apply | nnx.Module,
    *,
    own: Iterable[Any] = (),
    like: PyTree | None = None,
) -> Detector:
    """Open a saved detector. It holds the weights, and `apply` is the model that runs them.

    Args:
        own: Your own task, signals or cleaner, if the fit used any. They are matched by name.
        like: Weights of the right structure. Needed only if `apply` relies on the methods of a
            pytree class of your own.
    """
    return Detector(**saving.load(path, apply, own, like))
