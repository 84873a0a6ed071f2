"""Fit a calibrated detector, and call it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from trait_jax import calibration, saving
from trait_jax.arrays import (
    Key,
    PyTree,
    agree,
    as_key,
    count,
    finite_rows,
    in_batches,
    numpy_rng,
    select,
    take,
)
from trait_jax.history import History
from trait_jax.inputs import InputSpec, as_arrays, made_up
from trait_jax.models import Apply
from trait_jax.recipes import RECIPES, Reading, Recipe, Scorer

_FEWEST_TO_FIT = 16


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
        prediction, score, p_value, rejected = in_batches(self._judge, self.spec.conform(x))
        return Verdict(prediction, score, self.threshold, p_value, rejected)

    def score(self, x: PyTree) -> Float[Array, " batch"]:
        """Higher is more suspicious. Differentiable in `x`."""
        return self(x).score

    def features(self, x: PyTree) -> dict[str, jax.Array]:
        """The stages or signals behind the score, by name. Differentiable in `x`."""
        x = self.spec.conform(x)
        return in_batches(lambda rows: _read(self.history, self.scorer, rows).features, x)

    def with_frr(self, frr: float) -> "Detector":
        """The same detector at another false-rejection rate. Nothing is refitted."""
        threshold = calibration.threshold(self.benign_scores, frr)
        return replace(self, threshold=threshold, frr=jnp.asarray(frr, float))

    def recalibrate(self, benign: PyTree, frr: float | None = None) -> "Detector":
        """The same scores, calibrated on new benign inputs that it was not fitted on."""
        scores = self.score(benign)
        _require_finite(jnp.isfinite(scores), "get no finite score")
        calibrated = replace(self, benign_scores=calibration.lift_ties(scores))
        return calibrated.with_frr(self.preset if frr is None else frr)

    @property
    def preset(self) -> float:
        """`frr` as the number that was asked for."""
        return float(str(np.asarray(self.frr)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained folder, atomically. It may replace only another detector."""
        saving.save(path, vars(self))

    def __repr__(self) -> str:
        return f"Detector({type(self.scorer).__name__}, {self.history})"

    @jax.jit
    def _judge(self, x: PyTree) -> tuple[PyTree, jax.Array, jax.Array, jax.Array]:
        prediction, score, _ = _read(self.history, self.scorer, x)
        p_value = calibration.p_values(self.benign_scores, score)
        return prediction, score, p_value, score > self.threshold


@jax.jit
def _read(history: History, scorer: Scorer, x: PyTree) -> Reading:
    """The scorer's reading, failing closed."""
    if not count(x):
        one = jax.tree.map(lambda leaf: jnp.zeros((1, *leaf.shape[1:]), leaf.dtype), x)
        shapes = jax.eval_shape(lambda: scorer(history, one))
        return jax.tree.map(lambda leaf: jnp.zeros((0, *leaf.shape[1:]), leaf.dtype), shapes)
    finite = finite_rows(x)
    prediction, score, features = scorer(
        history, select(finite, x, jax.tree.map(jnp.zeros_like, x))
    )

    def void(leaf: jax.Array) -> jax.Array:
        is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
        return select(finite, leaf, jnp.nan) if is_float else leaf

    prediction, features = jax.tree.map(void, (prediction, features))
    return Reading(prediction, jnp.where(finite & jnp.isfinite(score), score, jnp.inf), features)


def fit(
    history: History,
    benign: PyTree,
    frr: float = 0.01,
    key: Key = None,
    *,
    recipe: str | Recipe = "fused",
    labels: PyTree | None = None,
) -> Detector:
    """Fit a detector on half of the benign inputs, and calibrate it on the other half.

    Args:
        history: The model and its checkpoints.
        benign: Inputs like those in service, which the model never trained on.
        frr: The share of benign inputs that may be rejected. It holds in expectation.
        key: A JAX key or a seed. None draws fresh entropy, which is best for a deployed detector.
        recipe: `"fused"`, `"paper"`, or a recipe object such as `PaperRecipe(fft=False)`.
        labels: If given, the recipe is fitted on correctly classified inputs only, as in the
            paper. Calibration always keeps the misclassified, since service has them too.
    """
    if not isinstance(history, History):
        raise TypeError(f"Expected a History, got {type(history).__name__}.")
    chosen = RECIPES.get(recipe) if isinstance(recipe, str) else recipe
    if not isinstance(chosen, Recipe):
        raise ValueError(f"Unknown recipe {recipe!r}. Use one of {list(RECIPES)}, or a Recipe.")
    benign = as_arrays(benign)
    needed = 2 * max(calibration.scores_needed(frr), _FEWEST_TO_FIT)
    if count(benign) < needed:
        raise ValueError(
            f"A false-rejection rate of {frr} needs at least {needed} benign inputs, "
            f"{needed // 2} of them for calibration; got {count(benign)}."
        )
    spec = InputSpec.of(benign)
    benign = jax.tree.map(np.asarray, spec.conform(benign))
    _require_finite(in_batches(finite_rows, benign), "hold NaN or infinity")
    outputs = in_batches(history.target, benign)
    history.task.validate(outputs)
    _require_finite(finite_rows(outputs), "make the model return NaN or infinity")
    _require_independent_rows(history, benign)

    split_key, fit_key = jax.random.split(as_key(key))
    rng = numpy_rng(split_key)
    to_fit, to_calibrate = calibration.split(benign, rng)
    if labels is not None:
        to_fit = to_fit[np.asarray(history.task.correct(outputs, labels))[to_fit]]
        if len(to_fit) < _FEWEST_TO_FIT:
            raise ValueError(f"The model gets only {len(to_fit)} labels right: too few to fit on.")
    history, scorer = chosen.fit(history, take(benign, to_fit), fit_key)

    # Calibrating through the detector itself compiles the very program that gives verdicts.
    blank, zero = jnp.zeros(len(to_calibrate)), jnp.zeros(())
    detector = Detector(history, scorer, blank, zero, zero, made_up(benign, rng), spec)
    return detector.recalibrate(take(benign, to_calibrate), frr)


def _require_finite(finite: jax.Array, problem: str) -> None:
    if len(rows := np.flatnonzero(~finite)):
        raise ValueError(f"{len(rows)} benign inputs {problem}, the first at row {rows[0]}.")


def _require_independent_rows(history: History, benign: PyTree) -> None:
    among_others, among_copies = (
        take(history.target(take(benign, rows)), 0) for rows in (np.arange(8), np.zeros(8, int))
    )
    if not agree(among_others, among_copies):
        raise ValueError(
            "The model's output for an input depends on the rest of its batch, so it seems to be "
            "in training mode. Make `apply` use running averages and no dropout."
        )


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
