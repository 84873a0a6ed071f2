"""Random settings for a batch of probes or copies."""

import numpy as np


class Dice:
    """Draws one setting per input of a batch of this `shape`.

    `reach` is the typical L-inf distance to the model's boundary, and `margin` the typical margin.
    """

    def __init__(
        self, rng: np.random.Generator, shape: tuple[int, ...], reach: float, margin: float
    ) -> None:
        self.rng, self.shape, self.reach, self.margin = rng, shape, reach, margin

    def between(self, low: float, high: float) -> np.ndarray:
        return self.rng.uniform(low, high, self.shape[0])

    def scale(self, low: float, high: float) -> np.ndarray:
        """Uniform in the logarithm."""
        return np.exp(self.between(np.log(low), np.log(high)))

    def sometimes(
        self, chance: float, value: np.ndarray | float, otherwise: np.ndarray | float = 0
    ) -> np.ndarray:
        return np.where(self.between(0, 1) < chance, value, otherwise)

    def rows(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, *[1] * (len(self.shape) - 1))

    def box(self, shares: np.ndarray) -> np.ndarray:
        """A random block that holds about this share of each input, and all of any short axis."""
        inside = np.ones(self.shape, bool)
        axes = [a for a, n in enumerate(self.shape) if a and n > 4] or range(1, len(self.shape))
        for axis in axes:
            n = self.shape[axis]
            extent = np.ceil(n * shares ** (1 / len(axes)) * self.scale(0.6, 1.6)).clip(1, n)
            offset = np.arange(n) - np.floor(self.between(0, 1) * (n - extent + 1))[:, None]
            along = (offset >= 0) & (offset < extent[:, None])
            inside &= np.expand_dims(along, [a for a in range(1, len(self.shape)) if a != axis])
        return inside
