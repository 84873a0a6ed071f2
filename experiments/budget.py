"""What cheaper verdicts and smaller checkpoints cost: `python -m experiments.budget`."""

from dataclasses import dataclass, replace
from typing import Any

import jax
from matplotlib.figure import Figure

from experiments import fitting
from experiments.attack_rows import victims
from experiments.attackers import evaded, known_history, outcome, surrogates
from experiments.cache import digest
from experiments.cifar10 import Victim
from experiments.command import main, provenance, publish, records, say
from experiments.image_rows import FAINT, TABLE_I
from experiments.report import mean
from experiments.runner import Sizes, attack_all
from trait_jax.history.compression import COMPRESSIONS

_DEFAULT = 8
_ADAPTIVE = {attacker: f"attacker {attacker} gets past" for attacker in (1, 2)}


@dataclass(frozen=True)
class Settings(Sizes, Victim):
    """Detection at 1% FRR for each budget and each compression of the default recipe."""

    budgets: tuple[int, ...] = (2, 5, _DEFAULT, 12)
    adaptive_inputs: int = 64
    steps: int = 80
    """Of the adaptive attacker."""


def budget(settings: Settings) -> None:
    splits, history, model = settings.prepare()
    groups = {"Table I": TABLE_I, "faint": FAINT}
    attacked = attack_all(history, splits.reporting, TABLE_I + FAINT, settings)
    clean = victims(history, splits.reporting, settings.adaptive_inputs)
    borrowed = {attacker: known_history(attacker, history, settings) for attacker in _ADAPTIVE}

    def detection(fit: fitting.Fitted, most: int | None = None) -> dict[str, Any]:
        rates = {name: fit.rejected(result.inputs[:most]) for name, result in attacked.items()}
        means = {group: mean([rates[row.name] for row in rows]) for group, rows in groups.items()}
        return means | {"measured FRR": fit.rejected(splits.reporting.x[: most and 10 * most])}

    budgets = []
    for passes in settings.budgets:
        say(f"A budget of {passes}")
        recipe = "fused" if passes == _DEFAULT else {"budget": passes}
        fit = fitting.fitted(history, splits.benign, recipe, settings)
        options = {"eps": 8 / 255, "bits": 8, "steps": settings.steps, "methods": ("joint",)}
        budgets.append(row := {"budget": passes, **detection(fit)})
        for attacker, label in _ADAPTIVE.items():
            known = surrogates(borrowed[attacker], splits.tuning, recipe, settings, 1)
            row[label] = outcome(fit, clean, evaded(fit, known, clean, **options))[
                "fooled and accepted"
            ]

    compressions, default = [], fitting.fitted(history, splits.benign, "fused", settings).detector
    kept = [step - history.steps[0] for step in default.history.steps[:-1]]
    for method in (None, *COMPRESSIONS):
        say(f"Compression: {method}")
        # The same scorer and threshold, so that only the checkpoints' rounding differs.
        detector = replace(default, history=history.keep(kept, method))
        others, target = (
            sum(leaf.nbytes for leaf in jax.tree.leaves(part))
            for part in (detector.history.stack, history.deployed)
        )
        fit = fitting.Fitted(detector, digest(detector), settings)
        size = f"{others / target / len(kept):.0%}"
        compressions.append(
            {"compression": method, "size of a checkpoint": size, **detection(fit, 200)}
        )

    folder, figure = settings.folder("budget"), Figure((6, 3.8), layout="constrained")
    axes = figure.subplots()
    for group in groups:
        axes.plot(
            settings.budgets, [float(b[group]) for b in budgets], "o-", label=f"{group}, rejected"
        )
    for label in _ADAPTIVE.values():
        axes.plot(settings.budgets, [100 * b[label].value for b in budgets], "x--", label=label)
    axes.set(xlabel="budget, in forward passes", ylabel="%")
    axes.legend()
    figure.savefig(folder / "budget.png", dpi=90)
    text = (
        f"# Budget and compression\n\n{model}. In %, at 1% FRR. Each adaptive attacker aims at one "
        f"surrogate of the same budget, at 8/255, on {len(clean.y)} inputs.\n\n"
        f"{records(budgets)}\n\n"
        "![Detection over the budget](budget.png)\n\nThe default detector with its checkpoints "
        "stored in each way, on 200 inputs a row. The shipped history is in 8 bits to begin with."
        f"\n\n{records(compressions)}"
    )
    results = {"about": provenance(settings), "budgets": budgets, "compressions": compressions}
    publish(folder, results, text)


if __name__ == "__main__":
    main(budget, Settings)
