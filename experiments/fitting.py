"""A recipe at its defaults, fitted once and kept on disk."""

import trait_jax as tj
from experiments.cache import SCORING_CODE, digest
from experiments.command import Common
from experiments.data.splits import Part
from trait_jax.recipes import RECIPES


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
