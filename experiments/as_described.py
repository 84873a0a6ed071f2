"""The paper's recipe with the paper's own threshold, and no conformal calibration.

It trains on 1,000 correctly classified inputs. A soft-boundary SVDD takes the preset FRR as its
nu, and rejects whatever falls outside the radius that it learned.
"""

from dataclasses import replace

import jax
import numpy as np

import trait_jax as tj
from experiments.attack_rows import victims
from experiments.cache import SCORING_CODE, cached, fingerprint
from experiments.command import Common
from experiments.data.splits import Part
from experiments.histories import cached_outputs
from experiments.report import FRRS
from trait_jax.evaluation.metrics import Rate
from trait_jax.imprints import imprint


def rejected(
    history: tj.History, benign: Part, sets: dict[str, np.ndarray], settings: Common
) -> dict[str, list[Rate]]:
    """For each set of inputs, the share rejected at each preset FRR."""
    correct, cache = victims(history, benign, 1000).x, settings.work / "cache"

    def outside_radius() -> np.ndarray:
        recipe, key = tj.PaperRecipe(), jax.random.key(settings.seed)
        trajectories = imprint(history, history.outputs(correct), recipe.imprint, recipe.reverse)
        intensifier = recipe.fit_intensifier(trajectories, key)
        scorers = [
            replace(recipe, nu=frr).fit_scorer(intensifier, trajectories, key) for frr in FRRS
        ]
        outputs = np.concatenate([cached_outputs(history, x, cache) for x in sets.values()])
        return np.stack(
            [s.read_outputs(history, outputs).score > s.svdd.squared_radius for s in scorers]
        )

    depends_on = (
        "as described",
        SCORING_CODE,
        fingerprint(history),
        correct,
        list(sets.values()),
        settings.seed,
    )
    flags = cached(cache, depends_on, outside_radius)
    parts = np.split(flags, np.cumsum([len(x) for x in sets.values()])[:-1], axis=1)
    return {name: list(map(Rate.of, part)) for name, part in zip(sets, parts, strict=True)}
