"""Harmless changes to benign inputs, which the channels learn to accept."""

from collections.abc import Callable

import numpy as np
from scipy import fft, ndimage

from trait_jax.recipes.fused.dice import Dice
from trait_jax.recipes.fused.domain import Domain

_BLOCK = 8


def _noisy(units: np.ndarray, domain: Domain, dice: Dice) -> np.ndarray:
    noise = dice.rng.standard_normal(units.shape, np.float32)
    return units + dice.rows(dice.scale(0.015, 0.06)) * noise


def _grainy(units: np.ndarray, domain: Domain, dice: Dice) -> np.ndarray:
    noise = dice.rng.standard_normal(units.shape, np.float32)
    noise = np.where(dice.rows(dice.sometimes(0.5, 1)), np.sign(noise), noise)
    return units + dice.rows(dice.between(0.06, 0.14)) * noise


def _compressed(units: np.ndarray, domain: Domain, dice: Dice) -> np.ndarray:
    """A lossy codec in outline: decorrelate, blur the minor channels, quantise a block DCT."""
    axes, ends = [axis + 1 for axis in domain.ordered], range(1, len(domain.ordered) + 1)
    moved = np.moveaxis(units, axes, ends)
    lengths = moved.shape[1 : len(axes) + 1]
    planes = moved.reshape(len(units), *lengths, -1)
    pixels = planes.reshape(-1, planes.shape[-1])
    colours = np.linalg.eigh(pixels.T @ pixels)[1]
    planes = planes @ colours
    planes[..., :-1] = ndimage.gaussian_filter(
        planes[..., :-1], dice.rng.uniform(0, 1.2), axes=ends
    )

    planes = np.pad(planes, [(0, 0), *((0, -n % _BLOCK) for n in lengths), (0, 0)], "edge")
    split = [size for n in planes.shape[1:-1] for size in (n // _BLOCK, _BLOCK)]
    blocks = planes.reshape(len(units), *split, -1)
    within = [2 * end for end in ends]
    frequency = sum(np.indices(blocks.shape, sparse=True)[axis] for axis in within) / max(
        1, len(axes)
    )
    step = np.expand_dims(dice.scale(0.03, 0.3), tuple(range(1, blocks.ndim))) * (
        1 + frequency**1.3
    )
    coded = np.round(fft.dctn(blocks, axes=within, norm="ortho") / step) * step
    planes = fft.idctn(coded, axes=within, norm="ortho").reshape(planes.shape)
    planes = planes[:, *map(slice, lengths)] @ colours.T
    return np.moveaxis(planes.reshape(moved.shape), ends, axes)


COPIES: dict[str, Callable[[np.ndarray, Domain, Dice], np.ndarray]] = {
    "noisy": _noisy,
    "grainy": _grainy,
    "compressed": _compressed,
}


def copy(domain: Domain, x: np.ndarray, live: np.ndarray, kind: str, dice: Dice) -> np.ndarray:
    units = COPIES[kind](np.asarray(domain.to_units(x)), domain, dice).astype(np.float32)
    return np.where(live, domain.snap(units * domain.spread + domain.centre), x)


def moved(
    x: np.ndarray, symmetric: tuple[int, ...], movable: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Each input mirrored and shifted at random, along the axes where the model does not mind."""
    for axis in symmetric:
        flipped = rng.random((len(x), *[1] * (x.ndim - 1))) < 0.5
        x = np.where(flipped, np.flip(x, axis + 1), x)
    for axis in movable:
        n = x.shape[axis + 1]
        most = min(3, n // 8)
        places = np.abs(np.arange(n) + rng.integers(-most, most + 1, (len(x), 1)))
        places = np.minimum(places, 2 * (n - 1) - places)
        others = [a for a in range(1, x.ndim) if a != axis + 1]
        x = np.take_along_axis(x, np.expand_dims(places, others), axis + 1)
    return x
