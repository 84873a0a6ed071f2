"""Searches the settings that the paper leaves open: `python -m experiments.tune_paper`.

It sees only the tuning split. The best settings are `PaperRecipe`'s defaults. Each is fitted with
several keys, since the autoencoder's initial weights can matter more than any setting.
"""

from dataclasses import replace
from itertools import product
from typing import Any

import jax
import numpy as np

import trait_jax as tj
from experiments.attack_rows import correct, victims
from experiments.cifar10 import Victim
from experiments.command import main, provenance, publish, records, say
from experiments.image_rows import TABLE_I
from trait_jax import calibration
from trait_jax.imprints import imprint

_INPUTS = 200
_KEYS = (1, 2, 3)
_ENCODERS = [
    (False, "log", 8, 3),
    (False, "log", 16, 6),
    (False, "sqrt", 8, 3),
    (False, "linear", 8, 6),
    (True, "log", 16, 6),
    (True, "sqrt", 8, 6),
]
_SVDDS = list(product((False, True), ((32, 8), (128, 64))))


def tune(victim: Victim) -> None:
    splits, history, model = victim.prepare()
    clean = victims(history, splits.tuning, _INPUTS)
    rows, cache = [row for row in TABLE_I if not row.slow], victim.work / "cache"
    attacked = [row.attack.inputs(history, clean, victim.seed, cache) for row in rows]
    successes = np.stack([~correct(history, clean._replace(x=x)) for x in attacked])
    adversarial = history.outputs(np.concatenate(attacked))
    half = len(splits.benign.x) // 2
    to_fit = history.outputs(victims(history, splits.benign.rows(np.s_[:half]), half).x)
    to_calibrate = history.outputs(splits.benign.x[half:])

    def detected(scorer: Any) -> float:
        threshold = calibration.threshold(scorer.read_outputs(history, to_calibrate).score, 0.01)
        rejected = np.asarray(scorer.read_outputs(history, adversarial).score > threshold)
        return round(
            100 * float(rejected.reshape(successes.shape).mean(1, where=successes).mean()), 1
        )

    trials: list[dict[str, Any]] = []
    for choice in _ENCODERS:
        settings: dict[str, Any] = dict(
            zip(("reverse", "scale", "hidden", "embedding"), choice, strict=True)
        )
        say(f"Fitting {settings}")
        recipe, keys = tj.PaperRecipe(**settings), [jax.random.key(seed) for seed in _KEYS]
        trajectories = imprint(history, to_fit, reverse=recipe.reverse)
        intensifiers = [recipe.fit_intensifier(trajectories, key) for key in keys]
        for centre, widths in _SVDDS:
            svdd = replace(recipe, centre=centre, svdd_widths=widths)
            pairs = zip(intensifiers, keys, strict=True)
            each = [detected(svdd.fit_scorer(front, trajectories, key)) for front, key in pairs]
            mean = round(float(np.mean(each)), 1)
            trials.append(
                settings | {"centre": centre, "svdd_widths": widths, "each key": each, "mean": mean}
            )

    trials.sort(key=lambda trial: -trial["mean"])
    text = (
        f"# Tuning the paper's recipe\n\n{model}; mean detection in % at 1% FRR over {len(rows)} "
        f"rows of Table I, on {len(clean.x)} inputs of the tuning split.\n\n"
    ) + records(trials)
    publish(victim.folder("tune-paper"), {"about": provenance(victim), "trials": trials}, text)


if __name__ == "__main__":
    main(tune, Victim)
