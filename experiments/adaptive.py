"""Attacks the detectors themselves: `python -m experiments.adaptive`."""

from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure

from experiments import fitting, matching
from experiments.attack_rows import victims
from experiments.attackers import ATTACKERS, evaded, known_history, outcome, surrogates
from experiments.cifar10 import Victim
from experiments.command import main, provenance, publish, records, say


@dataclass(frozen=True)
class Settings(Victim):
    """Measure how many inputs end up fooled and accepted, at 1% FRR."""

    attackers: tuple[Literal[1, 2, 3], ...] = (1, 2, 3)
    """1 has the target; 2 also trains a surrogate history; 3 has the detector itself."""
    recipes: tuple[Literal["fused", "paper"], ...] = ("fused", "paper")
    eps: tuple[int, ...] = (2, 4, 8)
    """In 1/255. The last, with 8-bit output, is the headline."""
    inputs: int = 256
    """For the headline against the fused recipe."""
    curve_inputs: int = 64
    """For every other point, and for the paper's own attack."""
    steps: int = 80
    """For each method. The paper's recipe gets an eighth as many: it falls sooner."""
    surrogates: int = 2
    """Fused detectors, each with its own key, that attackers 1 and 2 fit for the headline."""


def adaptive(settings: Settings) -> None:
    splits, history, model = settings.prepare()
    clean = victims(history, splits.reporting, settings.inputs)
    trials: list[dict[str, Any]] = []
    for recipe, attacker in product(settings.recipes, settings.attackers):
        defender = fitting.fitted(history, splits.benign, recipe, settings)
        known, methods = [defender], ("joint", "orthogonal")[: 1 + (attacker == 3)]
        if attacker != 3:
            own = known_history(attacker, history, settings)
            number = settings.surrogates if recipe == "fused" else 1
            known = surrogates(own, splits.tuning, recipe, settings, number)
        steps = settings.steps if recipe == "fused" else max(1, settings.steps // 8)
        for bits, eps in product((8, None), settings.eps):
            say(f"Attacker {attacker} against the {recipe} recipe at {eps}/255, bits={bits}")
            headline = (recipe, bits, eps) == ("fused", 8, settings.eps[-1])
            some = clean.rows(np.s_[: None if headline else settings.curve_inputs])
            aims = known if headline else known[:1]
            inputs = evaded(
                defender, aims, some, eps=eps / 255, bits=bits, steps=steps, methods=methods
            )
            trial = {"recipe": recipe, "attacker": attacker, "eps x 255": eps, "8-bit": bool(bits)}
            trials.append(trial | {"inputs": len(some.y)} | outcome(defender, some, inputs))

    folder = settings.folder("adaptive")
    _curves(trials, settings).savefig(folder / "curves.png", dpi=90)
    results = {"about": provenance(settings), "trials": trials}
    sections = [
        "# Adaptive attacks",
        f"{model}; correctly classified inputs; 1% FRR. In %, with exact 95% intervals. "
        + " ".join(f"Attacker {n} {has}." for n, has in ATTACKERS.items()),
        f"`evade` runs its joint loss, and for attacker 3 Orthogonal PGD too: {settings.steps} "
        "steps each against the fused recipe, and an eighth as many against the paper's. Attackers "
        f"1 and 2 never query the defender. Each aims at a surrogate, fitted on other inputs with "
        f"another key; the rows of {settings.inputs} inputs have {settings.surrogates} of those.",
        records(trials),
        "![Success over eps](curves.png)",
    ]
    if "paper" in settings.recipes:
        some = clean.rows(np.s_[: settings.curve_inputs])
        results["paper's setting"], text = matching.report(history, splits, some, settings, folder)
        sections.append(text)
    publish(folder, results, "\n\n".join(sections))


def _curves(trials: list[dict[str, Any]], settings: Settings) -> Figure:
    figure = Figure((5 * len(settings.recipes), 3.6), layout="constrained")
    panels = figure.subplots(1, len(settings.recipes), squeeze=False)[0]
    for axes, recipe in zip(panels, settings.recipes, strict=True):
        for attacker, rounded in product(settings.attackers, (True, False)):
            wanted = recipe, attacker, rounded
            own = [t for t in trials if (t["recipe"], t["attacker"], t["8-bit"]) == wanted]
            axes.plot(
                settings.eps,
                [100 * t["fooled and accepted"].value for t in own],
                f"C{attacker}" + ("o-" if rounded else "x--"),
                label=f"attacker {attacker}, {'8-bit' if rounded else 'unrounded'}",
            )
        axes.set(title=f"{recipe} recipe", xlabel="eps x 255", ylim=(-2, 102))
    panels[0].set_ylabel("fooled and accepted, %")
    panels[-1].legend(fontsize="small")
    return figure


if __name__ == "__main__":
    main(adaptive, Settings)
