"""The default cleaner: a Gaussian mixture on patches, which denoises in closed form."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.recipes.fused.domain import Domain
from trait_jax.recipes.fused.mixture import Mixture, fit_gaussians, fit_mixtures
from trait_jax.recipes.fused.rehearsed import FOLDS

NOISES = {"fine": 0.003, "medium": 0.03, "coarse": 0.11, "heavy": 0.25}
"""The noise that each level of cleaning removes, as a share of the inputs' spread."""

_MOST_COMPONENTS = 20
_ROWS_PER_VALUE = 20


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PatchCleaner:
    """Tweedie's formula: a noisy patch's expected original is one gradient step away."""

    mixtures: list[dict[str, Mixture]]

    @classmethod
    def fit(cls, patches: np.ndarray, origin: np.ndarray) -> "PatchCleaner":
        """A fit on few patches flatters them, so each fold then gets one without it."""
        values, noises = patches.shape[1], tuple(NOISES.values())
        if len(patches) < 8 * values**2:
            fits = fit_gaussians(patches, origin % FOLDS, noises)
        else:
            components = np.clip(len(patches) // (_ROWS_PER_VALUE * values), 1, _MOST_COMPONENTS)
            fits = [fit_mixtures(jnp.asarray(patches), int(components), noises)]
        return cls([dict(zip(NOISES, mixtures, strict=True)) for mixtures in fits])

    def pooled(self) -> "PatchCleaner":
        return PatchCleaner(self.mixtures[-1:])

    def noise(self, domain: Domain, units: jax.Array, level: str, fold: jax.Array) -> jax.Array:
        """What to take from an input, in the domain's units, to clean it."""
        staggered = level == "fine"  # Twice the cost, which only the faintest traces repay.
        patches = domain.patches(units, staggered)
        rows = patches.reshape(-1, patches.shape[-1])
        pulls = [
            m[level].surprise_gradient(rows).reshape(patches.shape) for m in self.mixtures[:FOLDS]
        ]
        pull = pulls[0] if len(pulls) == 1 else jnp.stack(pulls)[fold, jnp.arange(len(fold))]
        return NOISES[level] ** 2 * domain.assemble(pull, units, staggered)
