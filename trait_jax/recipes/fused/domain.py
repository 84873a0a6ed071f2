"""What the benign inputs tell about their own scale and layout."""

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_PATCH_VALUES = 48
_WHOLE_ROW_VALUES = 128
_MOST_CHANNELS = 16
_NEIGHBOUR_CORRELATION = 0.2


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Domain:
    """The units and the patches of one continuous array.

    Attributes:
        centre, spread: The origin and the unit, per channel; a table's channels are its columns.
        lower, upper: The range that the benign inputs span, per channel.
        grid: The spacing of their values, such as 1/255, or zero; per channel.
        window: A patch's extent along each axis of an input.
        ordered: The axes along which neighbouring values resemble each other.
        ragged: Whether the first axis is of variable length. Its padding must then be zero in
            whatever is cut into patches.
    """

    centre: jax.Array
    spread: jax.Array
    lower: jax.Array
    upper: jax.Array
    grid: jax.Array
    window: tuple[int, ...] = field(metadata={"static": True})
    ordered: tuple[int, ...] = field(metadata={"static": True})
    ragged: bool = field(metadata={"static": True})

    @classmethod
    def fit(cls, x: np.ndarray, real: np.ndarray | None = None) -> "Domain":
        """`real` is true outside the padding, if the inputs have any: `(batch, length)`."""
        shape, ragged = x.shape[1:], real is not None
        sample = x[:256].astype(np.float32)
        if real is not None:
            # The real values, end to end, are cut into rows of one length.
            length = min(shape[0], int(real.sum()) // len(x))
            x = x[real][: len(x) * length].reshape(len(x), length, *shape[1:])
            sample = x[:256].astype(np.float32)
        ordered = tuple(
            axis
            for axis, n in enumerate(sample.shape[1:])
            if (n >= 8 or (ragged and not axis and n > 1)) and _has_neighbours(sample, axis + 1)
        )
        window = _window(shape, ordered, ragged)
        # Columns of a table have units of their own, however many there are.
        pooled = tuple(
            sorted({0, int(ragged), *(axis + 1 for axis in ordered if window[axis] < shape[axis])})
        )
        centre, spread = x.mean(pooled, float, keepdims=True), x.std(pooled, float, keepdims=True)
        varies = spread > 1e-6 * np.abs(centre)
        spread = np.where(varies, spread, np.maximum(np.abs(centre), 1))
        lower, upper = x.min(pooled, keepdims=True), x.max(pooled, keepdims=True)
        grid = _spacing(sample, pooled).reshape(centre.shape)
        arrays = {"centre": centre, "spread": spread, "lower": lower, "upper": upper, "grid": grid}
        on_device = {name: jnp.asarray(array, jnp.float32) for name, array in arrays.items()}
        return cls(**on_device, window=window, ordered=ordered, ragged=ragged)

    def to_units(self, x: jax.Array | np.ndarray) -> jax.Array:
        return (x - self.centre) / self.spread

    @jax.jit
    def snap(self, x: jax.Array) -> jax.Array:
        """The nearest values that a benign input could have."""
        step = jnp.where(self.grid > 0, self.grid, 1)
        rounded = self.lower + jnp.round((x - self.lower) / step) * step
        return jnp.clip(jnp.where(self.grid > 0, rounded, x), self.lower, self.upper)

    def patches(self, x: jax.Array, staggered: bool = True) -> Float[Array, "batch patch value"]:
        """Tilings from the first corner, from the last, and half a patch in if `staggered`."""
        shape, axes = x.shape[1:], range(x.ndim - 1)
        last = [n % w for n, w in zip(shape, self.window, strict=True)]
        if self.ragged:
            # Tilings run on past the end, so no patch depends on how much padding there is.
            x = jnp.pad(x, [(0, 0), (0, self.window[0] - 1), *[(0, 0)] * (x.ndim - 2)])
            shape, last[0] = x.shape[1:], 0
        corners = {(0,) * len(shape), tuple(last)}
        if staggered:
            corners.add(tuple(min(w // 2, n - w) for n, w in zip(shape, self.window, strict=True)))
        tilings = []
        for corner in sorted(corners):
            tiles = [(shape[a] - corner[a]) // self.window[a] for a in axes]
            crop = [slice(corner[a], corner[a] + tiles[a] * self.window[a]) for a in axes]
            blocks = x[:, *crop].reshape(
                len(x), *(n for a in axes for n in (tiles[a], self.window[a]))
            )
            blocks = blocks.transpose(0, *(2 * a + 1 for a in axes), *(2 * a + 2 for a in axes))
            tilings.append(blocks.reshape(len(x), math.prod(tiles), math.prod(self.window)))
        return jnp.concatenate(tilings, axis=1)

    def assemble(self, patches: jax.Array, like: jax.Array, staggered: bool = True) -> jax.Array:
        """The inverse of `patches`: overlaps are averaged, and values in no patch are zero."""

        def add_up(patches: jax.Array, like: jax.Array) -> jax.Array:
            return jax.vjp(lambda x: self.patches(x, staggered), like)[1](patches)[0]

        cover = add_up(jnp.ones_like(patches[:1]), like[:1])
        return add_up(patches, like) / jnp.maximum(cover, 1)

    @jax.jit
    def blur(self, x: jax.Array) -> jax.Array:
        """A five-tap binomial blur along each ordered axis."""
        for axis in self.ordered:
            near, far = (shift(x, axis + 1, by) + shift(x, axis + 1, -by) for by in (1, 2))
            x = (6 * x + 4 * near + far) / 16
        return x


def shift(x: jax.Array, axis: int, by: int | jax.Array) -> jax.Array:
    """Move `x` along an axis, repeating its edge. `by` may differ from place to place."""
    return jnp.take(x, jnp.arange(x.shape[axis]) - by, axis=axis, mode="clip")


def _spacing(x: np.ndarray, pooled: tuple[int, ...]) -> np.ndarray:
    """Each channel's smallest gap between values, if its range is a modest multiple of that."""
    ordered = np.moveaxis(x, pooled, range(len(pooled)))
    ordered = np.sort(ordered.reshape(math.prod(ordered.shape[: len(pooled)]), -1), axis=0)
    gaps, span = np.diff(ordered, axis=0), ordered[-1] - ordered[0]
    levels = np.round(span / np.where(gaps > 0, gaps, np.inf).min(axis=0))
    repeats = (gaps == 0).any(axis=0)
    return np.where(repeats & (levels <= 2**16), span / np.maximum(levels, 1), 0)


def _has_neighbours(x: np.ndarray, axis: int) -> bool:
    """Whether adjacent values move together, and on one scale."""
    spread = np.moveaxis(x.std(axis=0, keepdims=True), axis, 0)
    deviations = np.moveaxis(x - x.mean(axis=0), axis, 0)
    larger = np.maximum(spread[1:], spread[:-1])
    products = (deviations[1:] * deviations[:-1]).mean(axis=1, keepdims=True)[larger > 0]
    return bool(
        products.size and np.median(products / larger[larger > 0] ** 2) > _NEIGHBOUR_CORRELATION
    )


def _window(shape: tuple[int, ...], ordered: tuple[int, ...], ragged: bool) -> tuple[int, ...]:
    if math.prod(shape) <= _WHOLE_ROW_VALUES and not ragged:
        return shape
    tiled = [a for a, n in enumerate(shape) if a in ordered or n > _MOST_CHANNELS or a < ragged]
    channels = math.prod(n for a, n in enumerate(shape) if a not in tiled)
    if channels > _WHOLE_ROW_VALUES:
        tiled, channels = list(range(len(shape))), 1
    side = max(2, round((_PATCH_VALUES / channels) ** (1 / max(1, len(tiled)))))
    return tuple(min(n, side) if a in tiled else n for a, n in enumerate(shape))
