"""Ways to turn a history and benign inputs into a score."""

from trait_jax.recipes.baselines import DisagreementRecipe, MarginRecipe, SqueezingRecipe
from trait_jax.recipes.fused import FusedRecipe
from trait_jax.recipes.paper import PaperRecipe
from trait_jax.recipes.protocol import Reading, Recipe, Scorer

__all__ = [
    "RECIPES",
    "DisagreementRecipe",
    "FusedRecipe",
    "MarginRecipe",
    "PaperRecipe",
    "Reading",
    "Recipe",
    "Scorer",
    "SqueezingRecipe",
]

RECIPES: dict[str, Recipe] = {
    "fused": FusedRecipe(),
    "paper": PaperRecipe(),
    "margin": MarginRecipe(),
    "disagreement": DisagreementRecipe(),
    "squeezing": SqueezingRecipe(),
}
