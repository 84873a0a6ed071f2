"""The light rivals. Each is a recipe, so it meets the same calibration as ours."""

import itertools
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import PyTree, flat, take, with_leaf
from trait_jax.history import History
from trait_jax.padding import Padding, continuous_leaf, real_part
from trait_jax.recipes.fused.domain import Domain, shift
from trait_jax.recipes.protocol import Reading
from trait_jax.tasks import Classification, Regression, overturning


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MarginScorer:
    def __call__(self, history: History, x: PyTree) -> Reading:
        outputs = history.target(x)
        room = overturning(history.task, outputs).margins(outputs).min(axis=1)
        return Reading(outputs, -room, {"margin": room})


@dataclass(frozen=True)
class MarginRecipe:
    """Rejects the inputs that lie nearest to the target's decision boundary."""

    def fit(
        self, history: History, benign: PyTree, key: jax.Array, padding: Padding | None
    ) -> tuple[History, MarginScorer]:
        if isinstance(history.task, Regression):
            raise ValueError("A regression has no decision boundary, and so no margin.")
        return history.keep([0]), MarginScorer()


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class DisagreementScorer:
    weights: jax.Array

    def __call__(self, history: History, x: PyTree) -> Reading:
        return self.read_outputs(history, history.outputs(x))

    @jax.jit
    def read_outputs(self, history: History, every: PyTree) -> Reading:
        outputs, task = take(every, np.s_[:, history.position]), history.task

        def differs(theirs: PyTree) -> jax.Array:
            if isinstance(task, Regression):
                return jnp.sqrt(task.loss(theirs, outputs) + 1e-20)
            return flat(task.labels(theirs) != task.labels(outputs)).any(axis=1)

        changes = jax.vmap(differs, 1, 1)(every).astype(jnp.float32)
        return Reading(outputs, changes @ self.weights, {"disagreement": changes})


@dataclass(frozen=True)
class DisagreementRecipe:
    """SPTD (Rabanser et al. 2022): checkpoints that disagree with the target, late ones most.

    Checkpoint t of T counts `(t / T) ** power`.
    """

    power: float = 2.0

    def fit(
        self, history: History, benign: PyTree, key: jax.Array, padding: Padding | None
    ) -> tuple[History, DisagreementScorer]:
        places = jnp.arange(1, len(history) + 1) / len(history)
        return history.keep(), DisagreementScorer(places**self.power)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SqueezingScorer:
    domain: Domain
    levels: jax.Array
    strength: jax.Array
    leaf: int = field(metadata={"static": True})

    def __call__(self, history: History, x: PyTree) -> Reading:
        task, outputs = history.task, history.target(x)
        lower, span = self.domain.lower, self.domain.upper - self.domain.lower + 1e-30
        plain = (jax.tree.leaves(x)[self.leaf] - lower) / span
        squeezed = {"bit depth": jnp.round(plain * self.levels) / self.levels}
        axes = [axis + 1 for axis in self.domain.ordered]
        if axes:
            squeezed["median"] = _median(plain, axes)
        if len(axes) == 2:
            squeezed["non-local means"] = _non_local_means(plain, axes, self.strength)

        def belief(outputs: PyTree) -> jax.Array:
            vector = task.vector(outputs)
            return jax.nn.softmax(vector) if isinstance(task, Classification) else vector

        gaps = {}
        for name, shares in squeezed.items():
            theirs = history.target(with_leaf(x, self.leaf, lower + shares * span))
            gaps[name] = flat(jnp.abs(belief(theirs) - belief(outputs))).sum(axis=1)
        return Reading(outputs, jnp.stack(list(gaps.values())).max(axis=0), gaps)


def _median(x: jax.Array, axes: list[int]) -> jax.Array:
    """Over two places along each axis. Of two middle values it takes the larger."""
    window = [x]
    for axis in axes:
        window += [shift(part, axis, 1) for part in window]
    for first, second in itertools.combinations(range(len(window)), 2):
        pair = window[first], window[second]
        window[first], window[second] = jnp.minimum(*pair), jnp.maximum(*pair)
    return window[len(window) // 2]


def _non_local_means(x: jax.Array, axes: list[int], strength: jax.Array) -> jax.Array:
    """A mean over 13x13 places, weighted by how alike their 3x3 patches are."""
    channels = tuple(axis for axis in range(1, x.ndim) if axis not in axes)

    def add(sums: PyTree, offset: PyTree) -> tuple[PyTree, None]:
        other = shift(shift(x, axes[0], offset[0]), axes[1], offset[1])
        gap = jnp.square(other - x).mean(axis=channels, keepdims=True)
        for axis in axes:
            gap = (shift(gap, axis, -1) + gap + shift(gap, axis, 1)) / 3
        weight = jnp.exp(-gap / strength**2)
        return (sums[0] + weight * other, sums[1] + weight), None

    start = jnp.zeros_like(x), jnp.zeros_like(x.mean(axis=channels, keepdims=True))
    total, weight = jax.lax.scan(add, start, np.indices((13, 13)).reshape(2, -1).T - 6)[0]
    return total / weight


@dataclass(frozen=True)
class SqueezingRecipe:
    """Feature Squeezing (Xu et al. 2018): how far the outputs move when the input is simplified.

    The defaults are that paper's joint detector for CIFAR-10. Median smoothing needs an axis along
    which neighbours resemble each other, and non-local means needs two.

    Attributes:
        strength: Of non-local means, as a share of the inputs' range.
    """

    bits: int = 5
    strength: float = 2 / 255

    def fit(
        self, history: History, benign: PyTree, key: jax.Array, padding: Padding | None
    ) -> tuple[History, SqueezingScorer]:
        if (leaf := continuous_leaf(benign, history.target, padding)) is None:
            raise ValueError("Feature Squeezing needs continuous inputs.")
        real = real_part(benign, leaf, padding)
        domain = Domain.fit(np.asarray(jax.tree.leaves(benign)[leaf], np.float32), real)
        settings = jnp.float32(2**self.bits - 1), jnp.float32(self.strength)
        return history.keep([0]), SqueezingScorer(domain, *settings, leaf)
