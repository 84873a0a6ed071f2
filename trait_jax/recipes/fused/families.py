"""The families of probes. Each draws random settings for the one rule in `probes`.

Strengths are multiples of the typical distance to the model's boundary, or of the inputs' spread,
so nothing here depends on the inputs' units.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trait_jax.recipes.fused.dice import Dice
from trait_jax.recipes.fused.domain import Domain

ON_BOUNDARY = 2e-3
"""A confidence under this share of the typical margin."""


class Style(NamedTuple):
    """How to attack each input. Lengths are in the domain's units.

    Attributes:
        bound: The most that a value may change.
        stride: The most that a value may change in one step.
        confidence: How far past the boundary to aim.
        power: The step follows `sign(g) * |g|**power`: 0 is L-inf, 1 is L2, more is spiky.
        keep: Only gradients above this share of the largest take part.
        smooth: How much the step is blurred; negative sharpens it.
        blind: How much noise stands in for the gradient, as with a black-box attacker.
        start: The size of the random start.
        noise: For those two.
        support: 1 for the values that may change, 0 for the rest.
        groups: Values with the same number move together.
        gain: A filter on the step, over the frequencies of the ordered axes.
        carrier: The step is this pattern, times a strength for each group.
    """

    bound: np.ndarray
    stride: np.ndarray
    confidence: np.ndarray
    power: np.ndarray
    keep: np.ndarray
    smooth: np.ndarray
    blind: np.ndarray
    start: np.ndarray
    noise: np.ndarray
    support: np.ndarray
    groups: np.ndarray | None
    gain: np.ndarray | None = None
    carrier: np.ndarray | None = None


def _style(
    dice: Dice,
    support: np.ndarray | float = 1,
    groups: np.ndarray | None = None,
    **settings: np.ndarray | float,
) -> Style:
    plain: dict[str, np.ndarray | float] = {
        "bound": 1e3,
        "stride": 1e3,
        "confidence": 1e3 * dice.margin,
        "power": dice.sometimes(0.4, dice.between(0.2, 1.5)),
        **dict.fromkeys(("keep", "smooth", "blind", "start"), 0),
    }
    return Style(
        **{name: np.full(dice.shape[0], v, np.float32) for name, v in (plain | settings).items()},
        noise=dice.rng.standard_normal(dice.shape, np.float32),
        support=np.full(dice.shape, support, np.float32),
        groups=None if groups is None else np.full(dice.shape, groups, np.int32),
    )


def _one_step(dice: Dice, *_: object) -> Style:
    power = dice.sometimes(0.25, dice.between(0.2, 1.5))
    stride = (
        dice.reach * dice.sometimes(0.4, dice.scale(6, 35), dice.scale(0.8, 20)) * (1 + 3 * power)
    )
    return _style(
        dice, stride=stride, power=power, start=dice.sometimes(0.2, stride * dice.between(0, 0.5))
    )


def _iterative(dice: Dice, *_: object) -> Style:
    bound = dice.reach * dice.scale(0.8, 20)
    return _style(
        dice,
        bound=bound,
        stride=bound * dice.scale(0.3, 3),
        confidence=dice.margin * dice.sometimes(0.5, dice.scale(0.2, 5), 1e3),
        start=dice.sometimes(0.4, bound * dice.between(0, 1)),
    )


def _minimal(dice: Dice, *_: object) -> Style:
    return _style(
        dice,
        confidence=dice.margin
        * dice.sometimes(0.15, dice.scale(1e-5, ON_BOUNDARY), dice.scale(ON_BOUNDARY, 0.3)),
        stride=dice.reach * 20,
        power=dice.sometimes(0.6, dice.between(0.5, 2.5)),
        blind=dice.sometimes(0.2, dice.scale(0.3, 4)),
    )


def _sparse(dice: Dice, *_: object) -> Style:
    return _style(
        dice,
        keep=dice.between(0.4, 1),
        stride=dice.scale(0.3, 4),
        power=dice.between(0, 1),
        confidence=dice.margin * dice.scale(0.01, 1),
    )


def _local(dice: Dice, *_: object) -> Style:
    share = dice.scale(0.01, 0.4)
    bound = np.minimum(dice.reach * dice.scale(2, 20) / share**0.8, 4)
    return _style(
        dice,
        support=dice.box(share),
        bound=bound,
        stride=bound / 3,
        start=dice.sometimes(0.3, bound),
        confidence=dice.margin * dice.scale(0.05, 5),
    )


def _filtered(dice: Dice, *_: object) -> Style:
    bound = dice.reach * dice.scale(3, 40)
    return _style(
        dice,
        bound=bound,
        stride=bound * dice.scale(0.3, 1),
        smooth=dice.sometimes(0.7, dice.between(0.7, 1), dice.between(-3, 0.5)),
        blind=dice.sometimes(0.4, dice.scale(0.3, 4)),
        confidence=dice.margin * dice.scale(0.02, 3),
    )


def _blocks(dice: Dice, sizes: list[np.ndarray]) -> np.ndarray:
    """Numbers the blocks of these sizes: an array of them, one per input, for each axis."""
    groups = np.zeros(dice.shape, int)
    for index, size, n in zip(
        np.indices(dice.shape, sparse=True)[1:], sizes, dice.shape[1:], strict=True
    ):
        groups = groups * n + index // dice.rows(size).astype(int)
    return groups


def _blocky(dice: Dice, *_: object) -> Style:
    """Constant over tiles or stripes."""
    sizes = [dice.sometimes(0.7 if n > 4 else 0.2, dice.scale(1, 2 * n), 1) for n in dice.shape[1:]]
    bound = dice.reach * dice.scale(4, 25)
    return _style(
        dice,
        groups=_blocks(dice, sizes),
        bound=bound,
        stride=bound * dice.scale(0.3, 2),
        start=dice.sometimes(0.5, 3 * bound),
        confidence=dice.margin * dice.scale(0.02, 1),
    )


def _tonal(dice: Dice, units: np.ndarray, domain: Domain) -> Style:
    """A change that depends on a value, and on its other channels, but not on its place."""
    channels = tuple(a for a in range(1, units.ndim) if a - 1 not in domain.ordered)
    groups = _blocks(
        dice,
        [np.full(len(units), 1 if a in channels else n) for a, n in enumerate(units.shape) if a],
    )
    for _ in range(3):
        mixture = dice.rng.standard_normal(
            [n if not a or a in channels else 1 for a, n in enumerate(units.shape)]
        )
        tone = (units * mixture).sum(axis=channels, keepdims=True)
        groups = groups * 31 + np.floor(tone * dice.rows(dice.scale(0.7, 5))).astype(int)
    bound = dice.reach * dice.scale(3, 20)
    return _style(
        dice,
        groups=groups % math.prod(units.shape[1:]),
        bound=bound,
        stride=bound / 3,
        confidence=dice.margin * dice.scale(0.05, 2),
    )


def _borrowed(dice: Dice, *_: object) -> Style:
    bound = dice.reach * dice.scale(3, 20)
    return _style(
        dice,
        bound=bound,
        stride=bound * dice.scale(0.25, 0.6),
        confidence=dice.margin * dice.sometimes(0.5, dice.scale(0.1, 3), 1e3),
        smooth=dice.sometimes(0.4, dice.between(0, 1)),
    )


def _banded(dice: Dice, units: np.ndarray, domain: Domain) -> Style:
    """Confined to a band of frequencies, which may be wide or as narrow as a single wave."""
    axes = [axis + 1 for axis in domain.ordered]
    offset, centre = np.zeros(1), dice.scale(0.04, 0.45)
    heading = dice.rng.standard_normal((len(axes), len(units)))
    for axis, share in zip(axes, heading / np.linalg.norm(heading, axis=0), strict=True):
        along = np.fft.fftfreq(units.shape[axis])
        along = along.reshape([-1 if a == axis else 1 for a in range(units.ndim)])
        offset = offset + (along - dice.rows(centre * share)) ** 2
    bound = dice.reach * dice.scale(5, 35)
    style = _style(
        dice,
        bound=bound,
        stride=bound * dice.scale(0.5, 1.5),
        power=dice.between(0.2, 1),
        blind=dice.sometimes(0.5, dice.scale(0.5, 4)),
        confidence=dice.margin * dice.sometimes(0.5, dice.scale(0.02, 1), 1e3),
    )
    gain = np.exp(-offset / dice.rows(2 * dice.scale(0.015, 0.15) ** 2))
    return style._replace(gain=gain.astype(np.float32))


def _modulated(dice: Dice, units: np.ndarray, domain: Domain) -> Style:
    """Locally moves or blurs what is there: the input's own slope or curvature, in blocks."""
    axes = [axis + 1 for axis in domain.ordered]
    weights = dice.rng.standard_normal((len(axes), len(units)))
    slope = sum(
        dice.rows(w) * np.gradient(units, axis=a) for w, a in zip(weights, axes, strict=True)
    )
    carrier = np.where(dice.rows(dice.sometimes(0.7, 1)), slope, domain.blur(units) - units)
    side = dice.scale(1, 5)
    sizes = [side if a in axes else np.full_like(side, n) for a, n in enumerate(units.shape) if a]
    style = _style(
        dice,
        groups=_blocks(dice, sizes),
        stride=dice.scale(0.15, 0.6),
        power=0,
        confidence=dice.margin * dice.scale(0.05, 2),
    )
    return style._replace(carrier=carrier.astype(np.float32))


def _loud(dice: Dice, *_: object) -> Style:
    """Mostly noise, and stronger than any that `copies` calls harmless."""
    return _style(
        dice,
        stride=dice.scale(0.18, 0.7),
        power=0,
        smooth=dice.sometimes(0.4, dice.between(0, 1)),
        blind=dice.scale(3, 100),
    )


class Family(NamedTuple):
    """A kind of probe.

    Attributes:
        attempts: How many are made for each benign input.
        weight: How much they count in training. Those that can look benign count less, since
            chasing them would waste the FRR.
        ordered: Whether it needs inputs with an ordered axis.
        borrowed: Whether it follows the other checkpoints' gradients, as a transfer attack would.
    """

    style: Callable[[Dice, np.ndarray, Domain], Style]
    steps: int
    attempts: float
    weight: float
    ordered: bool = False
    borrowed: bool = False


FAMILIES = {
    "one-step": Family(_one_step, 1, 1.3, 9),
    "iterative": Family(_iterative, 8, 0.5, 2),
    "minimal": Family(_minimal, 7, 1.4, 9),
    "sparse": Family(_sparse, 8, 0.7, 3),
    "local": Family(_local, 5, 0.6, 1.5),
    "filtered": Family(_filtered, 4, 0.5, 0.7),
    "blocky": Family(_blocky, 4, 0.6, 1.2, ordered=True),
    "tonal": Family(_tonal, 4, 0.4, 0.5, ordered=True),
    "borrowed": Family(_borrowed, 5, 0.45, 1.5, borrowed=True),
    "banded": Family(_banded, 2, 0.7, 1.2, ordered=True),
    "modulated": Family(_modulated, 3, 0.4, 0.5, ordered=True),
    "loud": Family(_loud, 1, 0.4, 0.4),
}
