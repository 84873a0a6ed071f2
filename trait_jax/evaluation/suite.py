"""The attacks that `evaluate` runs unasked, with every strength taken from the data."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax import attacks
from trait_jax.arrays import PyTree, in_batches
from trait_jax.attacks import AttackResult, Options
from trait_jax.detector import Detector
from trait_jax.recipes.fused.domain import Domain
from trait_jax.tasks import Regression, Task

_ADAPTIVE_INPUTS = 64
_TOLERANCE = 0.04


def attack_task(detector: Detector, x: PyTree) -> Task:
    """A regression without a tolerance gets the paper's: 4% of the outputs' range."""
    task = detector.history.task
    if isinstance(task, Regression) and not task.tolerance:
        outputs = in_batches(detector.history.target, x)
        return replace(task, tolerance=_TOLERANCE * float(np.ptp(np.asarray(outputs))))
    return task


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Rescaled:
    """The detector and its model on inputs in 0..1, so that one eps suits every feature."""

    detector: Detector
    lower: jax.Array
    span: jax.Array

    def restore(self, shares: jax.Array) -> jax.Array:
        return self.lower + shares * self.span

    def predict(self, shares: jax.Array) -> PyTree:
        return self.detector.history.target(self.restore(shares))

    def score(self, shares: jax.Array) -> jax.Array:
        return self.detector.score(self.restore(shares))

    @property
    def threshold(self) -> jax.Array:
        return self.detector.threshold


class Suite:
    """Attacks on one continuous array. Those on 8-bit data stay 8-bit.

    Attributes:
        eps: As a share of each feature's range. By default 8/255, or twice the median distance to
            the boundary if that is more.
    """

    def __init__(
        self, detector: Detector, x: PyTree, y: PyTree, eps: float | None, key: jax.Array
    ) -> None:
        if (
            not hasattr(x, "shape")
            or x.ndim < 2
            or not (x.dtype == np.uint8 or jnp.issubdtype(x.dtype, jnp.floating))
        ):
            raise ValueError(
                "The built-in attacks need one continuous array. Pass your own in `attacks`."
            )
        self._dtype, values = x.dtype, np.asarray(x, np.float32)
        domain = Domain.fit(values)
        lower, upper = np.asarray(domain.lower), np.asarray(domain.upper)
        bits = None
        for top in (1, 255):
            levels = values * (255 / top)
            on_grid = np.abs(levels - levels.round().clip(0, 255)).max() < 1e-3
            fills_range = x.dtype == np.uint8 or np.mean(domain.upper) > top / 2
            if on_grid and fills_range:
                lower, upper, bits = np.zeros((), np.float32), np.full((), top, np.float32), 8

        floats = tuple((path, shape, "float32") for path, shape, _ in detector.spec.leaves)
        detector = replace(detector, spec=replace(detector.spec, leaves=floats))
        self._victim = _Rescaled(detector, jnp.asarray(lower), jnp.asarray(upper - lower))
        self._model = jax.tree_util.Partial(_Rescaled.predict, self._victim)
        self._x, self._y = ((values - lower) / np.maximum(upper - lower, 1e-30)).clip(0, 1), y
        self._options = Options(key=key, bits=bits, task=attack_task(detector, values))
        self._minimal = attacks.carlini_wagner(self._model, self._x, y, **self._options)
        distances = np.asarray(self._minimal.distance)[np.asarray(self._minimal.success)]
        self.eps = eps or max(8 / 255, 2 * float(np.median(distances)) if len(distances) else 0)

    def ordinary(self) -> dict[str, np.ndarray]:
        shared = self._model, self._x, self._y
        results = {
            "FGSM": attacks.fgsm(*shared, eps=self.eps, **self._options),
            "PGD": attacks.pgd(*shared, eps=self.eps, **self._options),
            "Carlini-Wagner": self._minimal,
            "DeepFool": attacks.deepfool(*shared, **self._options),
            "JSMA": attacks.jsma(*shared, steps=200, **self._options),
        }
        return {name: self._inputs(result) for name, result in results.items()}

    def adaptive(self) -> np.ndarray:
        """The first few inputs, attacked with full knowledge of the detector."""
        x, y = self._x[:_ADAPTIVE_INPUTS], self._y[:_ADAPTIVE_INPUTS]
        result = attacks.evade(
            self._victim, x, y, self.eps, model=self._model, restarts=1, **self._options
        )
        return self._inputs(result)

    def _inputs(self, result: AttackResult) -> np.ndarray:
        inputs = np.asarray(self._victim.restore(result.inputs))
        return (inputs.round() if self._dtype == np.uint8 else inputs).astype(self._dtype)
