"""Trains the history in `checkpoints/` and writes it there: `python -m experiments.ship`.

It then checks what 8 bits change: each detector judges the same inputs with either set of weights.
"""

from dataclasses import replace

import numpy as np

from experiments import fitting
from experiments.attack_rows import TABLE_I, fooled, victims
from experiments.cifar10 import SHIPPED, Victim
from experiments.command import main, provenance, publish, table
from experiments.histories import write_compact
from trait_jax.evaluation.metrics import Rate

_ROWS = ("FGSM 8/255", "PGD 8/255", "DeepFool")


def ship(victim: Victim) -> None:
    splits, exact, _ = replace(victim, train=True).prepare()
    write_compact(exact, splits, SHIPPED)
    compact, clean = victim.prepare()[1], victims(exact, splits.reporting, 1000)
    sets = {"Benign": splits.reporting.x[:1000]}
    for row in TABLE_I:
        if row.name in _ROWS:
            inputs = row.attack.inputs(exact, clean, victim.seed, victim.work / "cache")
            sets[row.name] = inputs[fooled(exact, inputs, clean.y)]

    trials = []
    for recipe in ("paper", "fused"):
        detector = fitting.fitted(compact, splits.benign, recipe, victim)[0]
        twin = replace(detector, history=exact.keep(list(np.asarray(detector.history.steps)[:-1])))
        for name, x in sets.items():
            rounded, whole = (np.asarray(d(x).rejected) for d in (detector, twin))
            rates = {"8 bits": Rate.of(rounded), "32 bits": Rate.of(whole)}
            changed = {"verdicts changed": f"{(rounded != whole).sum()} of {len(x)}"}
            trials.append({"recipe": recipe, "inputs": name, **rates, **changed})
    text = "# The other checkpoints in 8 bits\n\n% rejected at 1% FRR, by the same detector.\n\n"
    text += table(list(trials[0]), [list(trial.values()) for trial in trials])
    publish(victim.folder("eight-bits"), {"about": provenance(victim), "trials": trials}, text)


if __name__ == "__main__":
    main(ship, Victim)
