"""What is fitted on the continuous array of the benign inputs, before any signal is read."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import PyTree, per_row, take
from trait_jax.history import History
from trait_jax.padding import Padding, continuous_leaf, real_part
from trait_jax.recipes.fused.cleaner import NOISES, PatchCleaner
from trait_jax.recipes.fused.domain import Domain
from trait_jax.recipes.fused.probes import OnLeaf, typical_distance
from trait_jax.recipes.fused.tolerance import Tolerance
from trait_jax.recipes.fused.views import View
from trait_jax.tasks import Regression, overturning

Cleaner = Callable[[jax.Array, jax.Array], jax.Array]
"""`cleaner(x, sigma)` removes noise of that standard deviation from a batch."""

_MOST_PATCHES = 60_000
_USUAL_REACH = 0.03


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Instruments:
    """The domain, the cleaner and the views.

    Attributes:
        bands: Projects a patch onto its principal axes, from least variance to most.
        colours: Projects one place's channels onto their three leading principal axes.
        leaf: Which array of an input pytree is the continuous one.
        symmetric, movable: The axes that the model does not mind being mirrored, and shifted.
    """

    domain: Domain
    cleaner: PatchCleaner | None
    bands: jax.Array
    colours: jax.Array | None
    views: View
    own_cleaner: Cleaner | None = field(metadata={"static": True})
    leaf: int = field(metadata={"static": True})
    symmetric: tuple[int, ...] = field(metadata={"static": True})
    movable: tuple[int, ...] = field(metadata={"static": True})

    @property
    def is_table(self) -> bool:
        """Whether an input is too small, or too unordered, to have places and frequencies."""
        return self.colours is None

    @property
    def is_waveform(self) -> bool:
        """Whether it is a sequence so long that the views shift it by many places."""
        return self.views.gain is not None

    def pooled(self) -> "Instruments":
        return replace(self, cleaner=self.cleaner and self.cleaner.pooled())

    def noise(self, x: jax.Array, units: jax.Array, level: str, fold: jax.Array) -> jax.Array:
        """What cleaning takes from `x`, in the domain's units."""
        spread = self.domain.spread
        if self.own_cleaner is not None:
            return (x - self.own_cleaner(x, NOISES[level] * spread)) / spread
        assert self.cleaner is not None
        return self.cleaner.noise(self.domain, units, level, fold)


def by_place(x: jax.Array, ordered: tuple[int, ...]) -> jax.Array:
    """`(batch, *ordered axes, channel)`: every other axis counts as channels."""
    moved = jnp.moveaxis(x, [axis + 1 for axis in ordered], range(1, len(ordered) + 1))
    return moved.reshape(*moved.shape[: len(ordered) + 1], -1)


def _scaled_to_attacks(domain: Domain, history: History, few: PyTree, leaf: int) -> Domain:
    """Smaller units, where an attack needs far less of the spread than one on an image does.

    A waveform's spread is that of its loudest parts, and noise on that scale drowns the quiet ones.
    """
    model, x = OnLeaf(history.target, few, leaf), np.asarray(jax.tree.leaves(few)[leaf], np.float32)
    reach = typical_distance(model, domain, overturning(history.task, history.target(few)), x)[0]
    return replace(domain, spread=domain.spread * min(1, max(0.05, reach / _USUAL_REACH or 1)))


def _principal_axes(rows: np.ndarray) -> jax.Array:
    return jnp.asarray(np.linalg.eigh(rows.T @ rows.astype(float))[1], jnp.float32)


@jax.jit
def _cut(domain: Domain, x: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Every patch in the domain's units, and whether it holds anything real."""
    real = jnp.broadcast_to(per_row(real, x), x.shape)
    patches = domain.patches(jnp.where(real, domain.to_units(x), 0))
    return patches, domain.patches(real).any(axis=-1)


def fit_instruments(
    history: History,
    benign: PyTree,
    padding: Padding | None,
    checkpoints: int,
    own_cleaner: Cleaner | None,
    rng: np.random.Generator,
) -> Instruments | None:
    """None for discrete inputs."""
    if (leaf := continuous_leaf(benign, history.target, padding)) is None:
        return None
    x = np.asarray(jax.tree.leaves(benign)[leaf], np.float32)
    real = real_part(benign, leaf, padding)
    domain = Domain.fit(x, real)
    if len(domain.ordered) == 1 and not isinstance(history.task, Regression):
        domain = _scaled_to_attacks(domain, history, take(benign, np.s_[:64]), leaf)
    real = np.ones(len(x), bool) if real is None else real
    per_input, values = jax.eval_shape(domain.patches, x[:1]).shape[1:]
    enough = min(len(x), 32 + int(4 * _MOST_PATCHES / (per_input * real.mean())))
    patches, counts = map(np.asarray, _cut(domain, x[:enough], real[:enough]))
    origin, place = rng.permutation(np.argwhere(counts))[:_MOST_PATCHES].T
    patches = patches[origin, place]

    cleaner = None if own_cleaner else PatchCleaner.fit(patches, origin)
    colours = None
    if domain.ordered and (domain.window != x.shape[1:] or domain.ragged):
        places = np.asarray(by_place(domain.to_units(x[:64]), domain.ordered))
        if places.shape[-1] <= values:
            colours = _principal_axes(places.reshape(-1, places.shape[-1]))[:, -3:]
    tolerance = Tolerance(history, benign, leaf, domain)
    symmetric, movable = tolerance.symmetric(), tolerance.movable()
    long_shifts = tolerance.long_shifts(checkpoints, rng)
    views = View.draw(checkpoints, domain, symmetric, movable, long_shifts, rng)
    fitted = domain, cleaner, _principal_axes(patches), colours, views
    return Instruments(*fitted, own_cleaner, leaf, symmetric, movable)
