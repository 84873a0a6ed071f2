"""The recipes that the experiments report, fitted once and kept on disk."""

import trait_jax as tj
from experiments.cache import SCORING_CODE, digest
from experiments.command import Common
from experiments.data.splits import Part
from trait_jax.recipes import Recipe

RECIPES: dict[str, Recipe] = {
    "paper": tj.PaperRecipe(),
    "fused": tj.FusedRecipe(),
    "reversed": tj.PaperRecipe(
        reverse=True, hidden=16, embedding=6, svdd_widths=(128, 64), svdd_steps=100
    ),
}
"""The last is the best that `tune_paper` finds with the cross-entropy reversed."""


def fitted(
    history: tj.History, benign: Part, recipe: str, settings: Common
) -> tuple[tj.Detector, str]:
    """The detector at 1% FRR, and a digest of all that it depends on."""
    identity = digest(
        SCORING_CODE,
        history,
        tuple(benign),
        "fused" if recipe == "fused" else RECIPES[recipe],
        settings.seed,
    )
    path = settings.work / "detectors" / identity
    if not (path / "manifest.json").exists():
        labels = None if recipe == "fused" else benign.y
        tj.fit(history, benign.x, key=settings.seed, recipe=RECIPES[recipe], labels=labels).save(
            path
        )
    return tj.load(path, history.apply), identity
