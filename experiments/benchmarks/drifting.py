"""Checkpoints that cost nothing to store."""

import numpy as np
from flax import nnx

from trait_jax.models import frozen_base, split_model


class Drifting:
    """A made-up run that nears `model`'s weights. Each checkpoint is drawn when it is read."""

    def __init__(self, model: nnx.Module, length: int) -> None:
        self.length, frozen = length, frozen_base(model)
        self.weights = {
            p: np.asarray(w) for p, w in split_model(model)[1].items() if p not in frozen
        }
        rng = np.random.default_rng(0)
        self.noise = rng.standard_normal(max(w.size for w in self.weights.values()) + length, "f")

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, step: int) -> dict[str, np.ndarray]:
        share, noise = np.float32(0.3 * (1.02 - step / self.length)), self.noise[step:]
        return {
            path: w + share * (w.std() or 0.01) * noise[: w.size].reshape(w.shape)
            if w.ndim > 1
            else w
            for path, w in self.weights.items()
        }
