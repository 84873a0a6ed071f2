"""The default cleaner: a Gaussian mixture on patches, which denoises in closed form."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.recipes.fused.domain import Domain
from trait_jax.recipes.fused.mixture import Mixture, fit_mixtures

NOISES = {"fine": 0.003, "medium": 0.03, "coarse": 0.11}
"""The noise that each level of cleaning removes, as a share of the inputs' spread."""

_MOST_COMPONENTS = 20
_ROWS_PER_VALUE = 20


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PatchCleaner:
    """Tweedie's formula: a noisy patch's expected original is one gradient step away."""

    mixtures: dict[str, Mixture]

    @classmethod
    def fit(cls, patches: np.ndarray) -> "PatchCleaner":
        values = patches.shape[1]
        components = int(np.clip(len(patches) // (_ROWS_PER_VALUE * values), 1, _MOST_COMPONENTS))
        mixtures = fit_mixtures(jnp.asarray(patches), components, tuple(NOISES.values()))
        return cls(dict(zip(NOISES, mixtures, strict=True)))

    def __call__(self, domain: Domain, x: jax.Array, level: str) -> jax.Array:
        staggered = level == "fine"  # Twice the cost, which only the faintest traces repay.
        patches = domain.patches(domain.to_units(x), staggered)
        pull = self.mixtures[level].surprise_gradient(patches.reshape(-1, patches.shape[-1]))
        noise = NOISES[level] ** 2 * domain.assemble(pull.reshape(patches.shape), x, staggered)
        return x - noise * domain.spread
