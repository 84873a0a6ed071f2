"""Ways to turn a history and benign inputs into a score."""

from trait_jax.recipes.fused import FusedRecipe
from trait_jax.recipes.paper import PaperRecipe
from trait_jax.recipes.protocol import Reading, Recipe, Scorer

__all__ = ["RECIPES", "FusedRecipe", "PaperRecipe", "Reading", "Recipe", "Scorer"]

RECIPES: dict[str, Recipe] = {"fused": FusedRecipe(), "paper": PaperRecipe()}
