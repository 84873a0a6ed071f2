"""Searches the settings that the paper leaves open: `python -m experiments.tune_paper`.

It sees only the tuning split. The best settings with the paper's own loss are `PaperRecipe`'s
defaults, and the runner also reports the best with the loss reversed.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import jax
import numpy as np

import trait_jax as tj
from experiments.attack_rows import TABLE_I, fooled, victims
from experiments.cifar10 import Victim
from experiments.command import main, provenance, publish, say, table
from trait_jax import calibration
from trait_jax.imprints import imprint

_INPUTS = 200
_SCALES = ("linear", "sqrt", "log")
_WIDTHS = [(16, 6), (8, 3), (16, 16), (32, 8)]
_SVDDS = list(product((False, True), ((32, 8), (128, 64)), (100, 500, 2000)))


def tune(victim: Victim) -> None:
    splits, history, model = victim.prepare()
    clean = victims(history, splits.tuning, _INPUTS)
    rows = [row for row in TABLE_I if not row.slow]
    attacked = [
        row.attack.inputs(history, clean, victim.seed, victim.work / "cache") for row in rows
    ]
    adversarial = [history.outputs(x[fooled(history, x, clean.y)]) for x in attacked]
    to_fit, to_calibrate = np.split(history.outputs(splits.benign.x), 2)
    key = jax.random.key(victim.seed)

    def trials(**settings: Any) -> Iterator[dict[str, Any]]:
        say(f"Fitting {settings}")
        recipe = tj.PaperRecipe(**settings)
        trajectories = imprint(history, to_fit, reverse=recipe.reverse)
        intensifier = recipe.fit_intensifier(trajectories, key)
        for centre, widths, steps in _SVDDS:
            svdd: dict[str, Any] = {"centre": centre, "svdd_widths": widths, "svdd_steps": steps}
            scorer = replace(recipe, **svdd).fit_scorer(intensifier, trajectories, key)
            threshold = calibration.threshold(
                scorer.read_outputs(history, to_calibrate).score, 0.01
            )
            scores = [scorer.read_outputs(history, outputs).score for outputs in adversarial]
            detected = float(np.mean([np.mean(score > threshold) for score in scores]))
            yield settings | svdd | {"detected": round(100 * detected, 1)}

    def ranked(found: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return sorted(found, key=lambda trial: -trial["detected"])

    (hidden, embedding), *others = _WIDTHS
    found = []
    for reverse in (False, True):
        first = {"hidden": hidden, "embedding": embedding}
        scaled = [t for scale in _SCALES for t in trials(reverse=reverse, scale=scale, **first)]
        found += scaled
        for width, bottleneck in others:
            scale = ranked(scaled)[0]["scale"]
            found += trials(reverse=reverse, scale=scale, hidden=width, embedding=bottleneck)

    found = ranked(found)
    per_encoder = {tuple(trial.values())[:4]: trial for trial in reversed(found)}
    text = (
        f"# Tuning the paper's recipe\n\n{model}; mean detection in % at 1% FRR over {len(rows)} "
        f"rows of Table I, on {len(clean.x)} inputs of the tuning split. Each line is the best of "
        f"{len(_SVDDS)} SVDDs on one autoencoder; `results.json` has all {len(found)} trials.\n\n"
    )
    lines = [list(trial.values()) for trial in ranked(list(per_encoder.values()))]
    results = {"about": provenance(victim), "trials": found}
    publish(victim.folder("tune-paper"), results, text + table(list(found[0]), lines))


if __name__ == "__main__":
    main(tune, Victim)
