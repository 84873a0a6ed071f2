"""The attacks that `evaluate` runs unasked, with every strength taken from the data."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax import attacks
from trait_jax.arrays import PyTree, take, with_leaf
from trait_jax.attacks import AttackResult, Options
from trait_jax.detector import Detector
from trait_jax.padding import continuous_leaf, real_part
from trait_jax.recipes.fused.domain import Domain
from trait_jax.tasks import Regression, Task

_ADAPTIVE_INPUTS = 64
_TOLERANCE = 0.04


def attack_task(task: Task, outputs: PyTree) -> Task:
    """A regression without a tolerance gets the paper's: 4% of the outputs' range."""
    if isinstance(task, Regression) and not task.tolerance:
        values = np.asarray(task.values(outputs))[np.asarray(task.real(outputs))]
        return replace(task, tolerance=_TOLERANCE * float(np.ptp(values)))
    return task


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Rescaled:
    """The detector and its model on inputs in 0..1, so that one eps suits every feature."""

    detector: Detector
    lower: jax.Array
    span: jax.Array
    leaf: int = field(metadata={"static": True})

    def restore(self, shares: PyTree) -> PyTree:
        values = self.lower + jax.tree.leaves(shares)[self.leaf] * self.span
        return with_leaf(shares, self.leaf, values)

    def predict(self, shares: PyTree) -> PyTree:
        return self.detector.history.target(self.restore(shares))

    def score(self, shares: PyTree) -> jax.Array:
        return self.detector.score(self.restore(shares))

    @property
    def threshold(self) -> jax.Array:
        return self.detector.threshold


class Suite:
    """Attacks on the continuous array. Those on 8-bit data stay 8-bit.

    Attributes:
        eps: As a share of each feature's range. By default 8/255, or twice the median distance to
            the boundary if that is more.
    """

    def __init__(
        self,
        detector: Detector,
        x: PyTree,
        y: PyTree,
        task: Task,
        eps: float | None,
        key: jax.Array,
    ) -> None:
        padding = detector.spec.padding
        if (leaf := continuous_leaf(x, detector.history.target, padding)) is None:
            raise ValueError(
                "The built-in attacks need a continuous array. Pass your own in `attacks`."
            )
        array = jax.tree.leaves(x)[leaf]
        self._dtype, values = array.dtype, np.asarray(array, np.float32)
        domain = Domain.fit(values, real_part(x, leaf, padding))
        lower, upper = np.asarray(domain.lower), np.asarray(domain.upper)
        bits = None
        for top in (1, 255):
            levels = values * (255 / top)
            on_grid = np.abs(levels - levels.round().clip(0, 255)).max() < 1e-3
            fills_range = array.dtype == np.uint8 or np.mean(domain.upper) > top / 2
            if on_grid and fills_range:
                lower, upper, bits = np.zeros((), np.float32), np.full((), top, np.float32), 8

        forms = list(detector.spec.leaves)
        forms[leaf] = (*forms[leaf][:2], "float32")
        detector = replace(detector, spec=replace(detector.spec, leaves=tuple(forms)))
        self._victim = _Rescaled(detector, jnp.asarray(lower), jnp.asarray(upper - lower), leaf)
        self._model = jax.tree_util.Partial(_Rescaled.predict, self._victim)
        shares = ((values - lower) / np.maximum(upper - lower, 1e-30)).clip(0, 1)
        self._x, self._y = with_leaf(x, leaf, shares), y
        self._options = Options(key=key, bits=bits, task=task)
        self._minimal = attacks.carlini_wagner(self._model, self._x, y, **self._options)
        distances = np.asarray(self._minimal.distance)[np.asarray(self._minimal.success)]
        self.eps = eps or max(8 / 255, 2 * float(np.median(distances)) if len(distances) else 0)

    def ordinary(self) -> dict[str, PyTree]:
        shared = self._model, self._x, self._y
        results = {
            "FGSM": attacks.fgsm(*shared, eps=self.eps, **self._options),
            "PGD": attacks.pgd(*shared, eps=self.eps, **self._options),
            "Carlini-Wagner": self._minimal,
            "DeepFool": attacks.deepfool(*shared, **self._options),
            "JSMA": attacks.jsma(*shared, steps=200, **self._options),
        }
        return {name: self._inputs(result) for name, result in results.items()}

    def adaptive(self) -> PyTree:
        """The first few inputs, attacked with full knowledge of the detector."""
        x, y = take((self._x, self._y), np.s_[:_ADAPTIVE_INPUTS])
        result = attacks.evade(
            self._victim, x, y, self.eps, model=self._model, restarts=1, **self._options
        )
        return self._inputs(result)

    def _inputs(self, result: AttackResult) -> PyTree:
        leaves, structure = jax.tree.flatten(jax.device_get(self._victim.restore(result.inputs)))
        values = leaves[self._victim.leaf]
        values = values.round() if self._dtype.kind in "iu" else values
        leaves[self._victim.leaf] = values.astype(self._dtype)
        return jax.tree.unflatten(structure, leaves)
