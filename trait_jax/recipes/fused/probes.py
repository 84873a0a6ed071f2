"""Attacks that the fit makes on its own benign inputs: one rule, under any `Style`."""

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import flat, per_row
from trait_jax.models import Model
from trait_jax.recipes.fused.dice import Dice
from trait_jax.recipes.fused.domain import Domain
from trait_jax.recipes.fused.families import Family, Style
from trait_jax.tasks import Goal

_TINY = 1e-20


@jax.jit
def _slope(model: Model, domain: Domain, goal: Goal, x: jax.Array) -> tuple[jax.Array, jax.Array]:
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
    margin, gradient = map(np.asarray, _slope(model, domain, goal, x))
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
        return values + row(style.smooth) * (domain.blur(values) - values)

    guide = gradient + row(style.blind * flat(gradient).std(axis=1)) * style.noise
    free = jnp.where(guide > 0, point > domain.lower, point < domain.upper)
    guide = to_unit_peak(
        _pooled(smoothed(guide * free * style.support), style.groups) * style.support
    )
    size = jnp.abs(guide)
    heading = jnp.sign(guide) * size ** row(style.power) * (size >= row(style.keep) - 1e-6)
    heading = to_unit_peak(smoothed(heading)) * style.support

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
    return jnp.clip(jnp.clip(point, x - reach, x + reach), domain.lower, domain.upper)


@jax.jit
def _start(domain: Domain, style: Style, x: jax.Array) -> jax.Array:
    noise = _pooled(jnp.asarray(style.noise), style.groups)
    offset = per_row(jnp.asarray(style.start), x) * jnp.tanh(noise) * domain.spread
    return _confined(domain, style, x, x + offset)


def probe(
    model: Model, domain: Domain, goal: Goal, x: np.ndarray, family: Family, dice: Dice
) -> jax.Array:
    """One attempt on each input of a batch. Some will not fool the model."""
    units = (x - np.asarray(domain.centre)) / np.asarray(domain.spread)
    style, steps = jax.device_put(family.style(dice, units, domain)), family.steps
    point = _start(domain, style, x)
    # Rounding would undo a probe that aims to sit on the boundary itself.
    snapped = dice.rows((dice.between(0, 1) < 0.6) & (style.confidence > 2e-3 * dice.margin))
    for step in range(steps):
        point = _step(domain, style, x, point, *_slope(model, domain, goal, point))
        if step >= steps - 2:  # Before the last step too, which can then make up for it.
            point = jnp.where(snapped, domain.snap(point), point)
    return point
