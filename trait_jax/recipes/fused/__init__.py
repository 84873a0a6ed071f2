"""Our recipe: small signals, fused by channels that cannot outvote each other."""

from trait_jax.recipes.fused.evidence import Evidence
from trait_jax.recipes.fused.recipe import FusedRecipe, FusedScorer

__all__ = ["Evidence", "FusedRecipe", "FusedScorer"]
