"""The mirrorings and shifts of an input that the target hardly minds."""

import jax
import numpy as np

from trait_jax.arrays import PyTree, in_batches, take, with_leaf
from trait_jax.history import History
from trait_jax.recipes.fused.domain import Domain, shift
from trait_jax.recipes.fused.probes import OnLeaf, slope
from trait_jax.tasks import overturning

_TOLERATED_SHARE = 0.2
"""Of the outputs' variance: the most that a mirroring or a shift may change them by."""

_STRIDES = 128, 32, 8
_CANDIDATES = 3


class Tolerance:
    def __init__(self, history: History, benign: PyTree, leaf: int, domain: Domain) -> None:
        self._history, self._leaf, self._domain = history, leaf, domain
        self._few = take(benign, np.s_[:256])
        self._x = jax.tree.leaves(self._few)[leaf]
        self._plain = self._outputs(self._x)

    def symmetric(self) -> tuple[int, ...]:
        """The axes that may be mirrored."""
        axes = [axis for axis in self._domain.ordered if axis >= self._domain.ragged]
        return tuple(axis for axis in axes if self._is_harmless(np.flip(self._x, axis + 1)))

    def movable(self, by: int = 1) -> tuple[int, ...]:
        """The axes that may be shifted."""
        axes = self._domain.ordered
        return tuple(a for a in axes if self._is_harmless(np.asarray(shift(self._x, a + 1, by))))

    def long_shifts(self, count: int, rng: np.random.Generator) -> np.ndarray | None:
        """For a waveform, or any long sequence that may be shifted by many places.

        A shift by whole frames of the model would keep an attack intact. So of some random shifts,
        these are the ones that change the gradient most.
        """
        if len(self._domain.ordered) != 1:
            return None
        axis = self._domain.ordered[0] + 1
        strides = (by for by in _STRIDES if 32 * by <= self._x.shape[axis] and self.movable(by))
        if (stride := next(strides, None)) is None:
            return None
        few, target = take(self._few, np.s_[:16]), self._history.target
        model, x = OnLeaf(target, few, self._leaf), np.asarray(self._x[:16], np.float32)
        goal = overturning(self._history.task, target(few))

        def heading(by: int) -> np.ndarray:
            gradient = np.asarray(slope(model, self._domain, goal, np.roll(x, by, axis))[1])
            return np.sign(np.roll(gradient, -by, axis))

        size, plain = _CANDIDATES * count, heading(0)
        shifts = rng.choice([-1, 1], size) * rng.integers(stride // 4, stride, size)
        likeness = [(heading(by) * plain).mean() for by in shifts]
        return shifts[np.argsort(likeness)[:count]][::-1]

    def _outputs(self, x: np.ndarray) -> np.ndarray:
        outputs = in_batches(self._history.target, with_leaf(self._few, self._leaf, x))
        return np.asarray(self._history.task.vector(outputs))

    def _is_harmless(self, changed: np.ndarray) -> bool:
        change = np.square(self._outputs(changed) - self._plain).mean()
        return change < _TOLERATED_SHARE * self._plain.var(axis=0).mean()
