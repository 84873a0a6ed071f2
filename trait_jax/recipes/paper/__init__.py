"""The recipe of the TRAIT paper: imprint, autoencoder, spectrum, Deep SVDD."""

from trait_jax.recipes.paper.recipe import PaperRecipe, PaperScorer

__all__ = ["PaperRecipe", "PaperScorer"]
