"""Attacks that the fit makes on its own benign inputs, broad and random on purpose.

Every family is one rule, `_step`, under other random settings. Strengths are multiples of the
typical distance to the model's boundary, so nothing here depends on the inputs' units.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import flat, per_row
from trait_jax.models import Model
from trait_jax.recipes.fused.dice import Dice
from trait_jax.recipes.fused.domain import Domain
from trait_jax.tasks import Goal

_TINY = 1e-20


class Style(NamedTuple):
    """How to attack each input. Lengths are in the domain's units.

    Attributes:
        bound: The most that a value may change.
        stride: The most that a value may change in one step.
        confidence: How far past the boundary to aim.
        power: The step follows `sign(g) * |g|**power`: 0 is L-inf, 1 is L2, more is spiky.
        keep: Only gradients above this share of the largest take part.
        smooth: How much the step is blurred; negative sharpens it.
        masking: How much the step hides in the input's own texture.
        blind: How much noise stands in for the gradient, as with a black-box attacker.
        support: Which values may change at all.
        noise: That noise, and the random start.
        start: The size of the random start.
    """

    bound: np.ndarray
    stride: np.ndarray
    confidence: np.ndarray
    power: np.ndarray
    keep: np.ndarray
    smooth: np.ndarray
    masking: np.ndarray
    blind: np.ndarray
    support: np.ndarray
    noise: np.ndarray
    start: np.ndarray


def _style(dice: Dice, **settings: np.ndarray | float) -> Style:
    plain: dict[str, np.ndarray | float] = {
        "bound": 1e3,
        "stride": 1e3,
        "confidence": 1e3 * dice.margin,
        "power": dice.sometimes(0.4, dice.between(0.2, 1.5)),
        "keep": 0,
        "smooth": 0,
        "masking": 0,
        "blind": 0,
        "start": 0,
    }
    arrays: dict[str, np.ndarray] = {
        "support": np.ones(dice.shape),
        "noise": dice.rng.standard_normal(dice.shape, np.float32),
    }
    for name, value in (plain | settings).items():
        arrays[name] = np.broadcast_to(value, dice.shape if name in arrays else dice.shape[:1])
    return Style(**{name: array.astype(np.float32) for name, array in arrays.items()})


def _one_step(dice: Dice) -> Style:
    power = dice.sometimes(0.25, dice.between(0.2, 1.5))
    stride = (
        dice.reach * dice.sometimes(0.4, dice.scale(6, 35), dice.scale(0.8, 20)) * (1 + 3 * power)
    )
    return _style(
        dice, stride=stride, power=power, start=dice.sometimes(0.2, stride * dice.between(0, 0.5))
    )


def _iterative(dice: Dice) -> Style:
    bound = dice.reach * dice.scale(0.8, 20)
    return _style(
        dice,
        bound=bound,
        stride=bound * dice.scale(0.3, 3),
        confidence=dice.margin * dice.sometimes(0.5, dice.scale(0.2, 5), 1e3),
        start=dice.sometimes(0.4, bound * dice.between(0, 1)),
    )


def _minimal(dice: Dice) -> Style:
    return _style(
        dice,
        confidence=dice.margin * dice.scale(1e-4, 0.3),
        stride=dice.reach * 20,
        power=dice.sometimes(0.6, dice.between(0.5, 2.5)),
        blind=dice.sometimes(0.2, dice.scale(0.3, 4)),
    )


def _sparse(dice: Dice) -> Style:
    return _style(
        dice,
        keep=dice.between(0.4, 1),
        stride=dice.scale(0.3, 4),
        power=dice.between(0, 1),
        confidence=dice.margin * dice.scale(0.01, 1),
    )


def _local(dice: Dice) -> Style:
    share = dice.scale(0.01, 0.4)
    bound = dice.reach * dice.scale(2, 10) / share**0.8
    confidence = dice.margin * dice.scale(0.02, 5)
    return _style(
        dice, support=dice.box(share), bound=bound, stride=bound / 2, confidence=confidence
    )


def _filtered(dice: Dice) -> Style:
    bound = dice.reach * dice.scale(3, 40)
    return _style(
        dice,
        bound=bound,
        stride=bound * dice.scale(0.3, 1),
        smooth=dice.sometimes(0.7, dice.between(0.7, 1), dice.between(-3, 0.5)),
        masking=dice.sometimes(0.4, dice.between(0.7, 1)),
        blind=dice.sometimes(0.4, dice.scale(0.3, 4)),
        confidence=dice.margin * dice.scale(0.02, 3),
    )


def _loud(dice: Dice) -> Style:
    """Mostly noise, and stronger than any that `copies` calls harmless."""
    return _style(
        dice,
        stride=dice.scale(0.18, 0.7),
        power=0,
        smooth=dice.sometimes(0.4, dice.between(0, 1)),
        blind=dice.scale(3, 100),
    )


FAMILIES: dict[str, tuple[Callable[[Dice], Style], int]] = {
    "one-step": (_one_step, 1),
    "iterative": (_iterative, 8),
    "minimal": (_minimal, 5),
    "sparse": (_sparse, 8),
    "local": (_local, 4),
    "filtered": (_filtered, 4),
    "loud": (_loud, 1),
}
"""Each family's settings, and its number of steps."""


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

    def peak(values: jax.Array) -> jax.Array:
        return row(jnp.abs(flat(values)).max(axis=1) + _TINY)

    def smoothed(values: jax.Array) -> jax.Array:
        return values + row(style.smooth) * (domain.blur(values) - values)

    guide = gradient + row(style.blind * flat(gradient).std(axis=1)) * style.noise
    guide = smoothed(guide)
    free = jnp.where(guide > 0, point > domain.lower, point < domain.upper)
    guide = guide * free * style.support
    size = jnp.abs(guide) / peak(guide)
    heading = jnp.sign(guide) * size ** row(style.power) * (size >= row(style.keep) - 1e-6)
    texture = jnp.abs(x - domain.blur(x)) / domain.spread + _TINY
    weight = 1 + row(style.masking) * (texture / row(flat(texture).mean(axis=1)) - 1)
    heading = smoothed(heading)
    heading *= weight / peak(heading)

    # Newton's step towards the wanted confidence; it backs off after an overshoot.
    rate = jnp.maximum(flat(heading * gradient).sum(axis=1), _TINY)
    length = jnp.clip((margin + style.confidence) / rate, -style.stride, style.stride)
    reach = row(style.bound) * weight * domain.spread
    moved = jnp.clip(point - row(length) * heading * domain.spread, x - reach, x + reach)
    return jnp.clip(moved, domain.lower, domain.upper)


def probe(
    model: Model, domain: Domain, goal: Goal, x: np.ndarray, family: str, dice: Dice
) -> jax.Array:
    """One attempt on each input of a batch. Some will not fool the model."""
    make, steps = FAMILIES[family]
    style = make(dice)
    start = x + dice.rows(style.start) * np.tanh(style.noise) * np.asarray(domain.spread)
    point = jnp.asarray(start.clip(np.asarray(domain.lower), np.asarray(domain.upper)))
    snapped = dice.rows(dice.between(0, 1) < 0.5)
    for step in range(steps):
        point = _step(domain, style, x, point, *_slope(model, domain, goal, point))
        if step >= steps - 2:  # Before the last step too, which can then make up for it.
            point = jnp.where(snapped, domain.snap(point), point)
    return point
