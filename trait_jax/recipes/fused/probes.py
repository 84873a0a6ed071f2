"""Attacks that the fit makes on its own benign inputs: one rule, under any `Style`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from trait_jax.arrays import PyTree, flat, per_row, with_leaf
from trait_jax.compiling import jit
from trait_jax.models import Model
from trait_jax.recipes.fused.dice import Dice
from trait_jax.recipes.fused.domain import Domain
from trait_jax.recipes.fused.families import ON_BOUNDARY, Family, Style
from trait_jax.tasks import Goal

_TINY = 1e-20


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class OnLeaf:
    """A model as a function of the continuous array alone."""

    model: Model
    inputs: PyTree
    leaf: int = field(metadata={"static": True})

    def __call__(self, x: jax.Array) -> PyTree:
        return self.model(with_leaf(self.inputs, self.leaf, x))


@jit
def slope(model: Model, domain: Domain, goal: Goal, x: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """The margin, and its gradient in the domain's units."""

    def total(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        margin = goal.margins(model(x)).min(axis=1)
        return margin.sum(), margin

    gradient, margin = jax.grad(total, has_aux=True)(x)
    return margin, jnp.nan_to_num(gradient * domain.spread, posinf=0, neginf=0)


def typical_distance(
    model: Model, domain: Domain, goal: Goal, x: np.ndarray
) -> tuple[float, float]:
    """The median linearised L-inf distance to the goal, or 0 with no gradient; and the margin."""
    margin, gradient = map(np.asarray, slope(model, domain, goal, x))
    steepness = np.abs(gradient).reshape(len(x), -1).sum(axis=1)
    distances = margin[steepness > 0] / steepness[steepness > 0]
    return float(np.median(distances)) if len(distances) else 0.0, float(np.median(margin))


@jax.jit
def _step(
    domain: Domain,
    style: Style,
    x: jax.Array,
    point: jax.Array,
    margin: jax.Array,
    gradient: jax.Array,
) -> jax.Array:
    def row(values: jax.Array | np.ndarray) -> jax.Array:
        return per_row(jnp.asarray(values), x)

    def to_unit_peak(values: jax.Array) -> jax.Array:
        return values / row(jnp.abs(flat(values)).max(axis=1) + _TINY)

    def smoothed(values: jax.Array) -> jax.Array:
        if style.gain is not None:
            axes = [axis + 1 for axis in domain.ordered]
            return jnp.fft.ifftn(jnp.fft.fftn(values, axes=axes) * style.gain, axes=axes).real
        return values + row(style.smooth) * (domain.blur(values) - values)

    guide = gradient + row(style.blind * flat(gradient).std(axis=1)) * style.noise
    free = jnp.where(guide > 0, point > domain.lower, point < domain.upper)
    carrier = style.support if style.carrier is None else style.support * style.carrier
    guide = to_unit_peak(_pooled(smoothed(guide * free * carrier), style.groups) * style.support)
    size = jnp.abs(guide)
    heading = jnp.sign(guide) * size ** row(style.power) * (size >= row(style.keep) - 1e-6)
    heading = to_unit_peak(smoothed(heading) * carrier)

    # Newton's step towards the wanted confidence; it backs off after an overshoot.
    rate = jnp.maximum(flat(heading * gradient).sum(axis=1), _TINY)
    length = jnp.clip((margin + style.confidence) / rate, -style.stride, style.stride)
    return _confined(domain, style, x, point - row(length) * heading * domain.spread)


def _pooled(values: jax.Array, groups: jax.Array | np.ndarray | None) -> jax.Array:
    """Each value replaced by the sum over its group."""
    if groups is None:
        return values

    def one(values: jax.Array, groups: jax.Array) -> jax.Array:
        return jnp.zeros_like(values).at[groups].add(values)[groups]

    return jax.vmap(one)(flat(values), flat(jnp.asarray(groups))).reshape(values.shape)


def _confined(domain: Domain, style: Style, x: jax.Array, point: jax.Array) -> jax.Array:
    reach = per_row(jnp.asarray(style.bound), x) * style.support * domain.spread
    lower, upper = jnp.minimum(domain.lower, x), jnp.maximum(domain.upper, x)
    return jnp.clip(jnp.clip(point, x - reach, x + reach), lower, upper)


@jax.jit
def _start(domain: Domain, style: Style, x: jax.Array) -> jax.Array:
    noise = _pooled(jnp.asarray(style.noise), style.groups)
    offset = per_row(jnp.asarray(style.start), x) * jnp.tanh(noise) * domain.spread
    return _confined(domain, style, x, x + offset)


def probe(
    models: Iterator[Model],
    domain: Domain,
    goal: Goal,
    x: np.ndarray,
    live: np.ndarray,
    family: Family,
    dice: Dice,
) -> jax.Array:
    """One attempt on each input of a batch, where `live`. Some will not fool the model."""
    style = family.style(dice, np.asarray(domain.to_units(x)), domain)
    style = jax.device_put(style._replace(support=style.support * live))
    point, axes = _start(domain, style, x), [axis + 1 for axis in domain.ordered]
    # Rounding would undo a probe that aims to sit on the boundary itself.
    off_boundary = np.asarray(style.confidence) > ON_BOUNDARY * dice.margin
    snapped = dice.rows((dice.between(0, 1) < 0.6) & off_boundary) & live
    for step, model in zip(range(family.steps), models, strict=False):
        if family.borrowed and axes:  # What survives a shift transfers better.
            by = dice.rng.integers(-2, 3, len(axes))
            margin, gradient = slope(model, domain, goal, np.roll(np.asarray(point), by, axes))
            gradient = jnp.asarray(np.roll(np.asarray(gradient), -by, axes))
        else:
            margin, gradient = slope(model, domain, goal, point)
        point = _step(domain, style, x, point, margin, gradient)
        if step >= family.steps - 2:  # Before the last step too, which can then make up for it.
            point = jnp.where(snapped, domain.snap(point), point)
    return point
