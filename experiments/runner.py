"""The one runner: attack, fit, score, report. Every stage is cached, so a rerun resumes."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

import trait_jax as tj
from experiments import as_described, figures, fitting, fused_ablation, report
from experiments.attack_rows import Attacked, Row, correct, victims
from experiments.command import Common, provenance, publish, say
from experiments.corruptions import corrupted
from experiments.data.splits import Part, Splits
from experiments.report import BENIGN, FRRS
from trait_jax.arrays import in_batches
from trait_jax.evaluation.metrics import Rate, auc
from trait_jax.tasks import Regression

_ABLATED = 300
"""Inputs of each row that the ablation uses."""


@dataclass(frozen=True)
class Sizes(Common):
    inputs: int = 1000
    """Correctly handled inputs to attack in each row."""
    slow_inputs: int = 200
    """The same for the slowest attacks."""
    rows: tuple[str, ...] = ()
    """Run only these rows, or these groups of rows."""


@dataclass(frozen=True)
class RunSettings(Sizes):
    attacks: Literal["ours", "art"] = "ours"
    """Who makes the attacks. `art` needs the `compare` extra, and keeps the rows that ART has."""
    extras: bool = True
    """Also run the paper's own training of the SVDD, and the fused recipe's ablation."""


@dataclass(frozen=True)
class Experiment:
    """What to run. `claims` holds the paper's figures for a row, made on the model `claimed_on`."""

    name: str
    splits: Splits
    history: tj.History
    model: str
    rows: list[Row]
    claims: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    claimed_on: str | None = None
    rivals: tuple[str, ...] = ()
    frrs: tuple[float, ...] = FRRS
    remarks: str = ""


def run(experiment: Experiment, settings: Sizes) -> None:
    """With `RunSettings` the inputs are 8-bit images, and corruptions and plots are added."""
    started = time.monotonic()
    history, splits = experiment.history, experiment.splits
    pictures = settings if isinstance(settings, RunSettings) else None
    rows = _chosen(experiment.rows, settings, by_art=bool(pictures and pictures.attacks == "art"))
    quality = _quality(history, splits)
    say(f"{experiment.model}: {len(history)} checkpoints, {quality}")

    attacked = attack_all(history, splits.reporting, rows, settings)
    sets = {name: result.inputs for name, result in attacked.items()} | {BENIGN: splits.reporting.x}
    if pictures:
        sets |= corrupted(splits.reporting.x[: 2 * settings.inputs], settings.seed)

    rejected, scores, fits = {}, {}, {}
    for recipe in ("fused", "paper", *experiment.rivals):
        say(f"Fitting and scoring the {recipe} recipe")
        fits[recipe] = fit = fitting.fitted(history, splits.benign, recipe, settings)
        scores[recipe] = {name: fit.scores(x) for name, x in sets.items()}
        rejected[recipe] = {
            n: [fit.rejected(x, f) for f in experiment.frrs] for n, x in sets.items()
        }
    attacks = {
        row.name: {
            "group": row.group,
            "attack": row.attack,
            "success": attacked[row.name].success,
            "median_distance": attacked[row.name].distances,
            "claim": experiment.claims.get(row.name),
            "auc": {
                r: round(auc(s[BENIGN], s[row.name]), 4)
                for r, s in scores.items()
                if len(s[row.name])
            },
        }
        for row in rows
    }

    folder = settings.folder(experiment.name)
    results: dict[str, Any] = {"attacks": attacks, "rejected": rejected}
    if pictures and pictures.extras:
        say("Training the SVDD as the paper describes")
        table_i = [row.name for row in rows if row.group == "paper"]
        subset = {name: sets[name] for name in (*table_i, BENIGN)}
        rejected["described"] = as_described.rejected(history, splits.benign, subset, settings)
        fewer = {name: x if name == BENIGN else x[:_ABLATED] for name, x in sets.items()}
        results |= fused_ablation.ablate(history, splits.benign.x, fewer, rows, settings)
    if pictures:
        say("Drawing")
        figures.draw(folder, fits["paper"].detector, rows, sets, scores, settings.seed)

    about = provenance(settings) | {
        "data": splits.name,
        "model": experiment.model,
        "checkpoints": len(history),
        "quality": quality,
        "benign": len(splits.benign.y),
        "attacks": pictures.attacks if pictures else "ours",
        "claimed_on": experiment.claimed_on,
        "frrs": experiment.frrs,
        "remarks": experiment.remarks,
        "minutes": round((time.monotonic() - started) / 60, 1),
    }
    results = {"about": about, **results}
    publish(folder, results, report.markdown(results))


def attack_all(
    history: tj.History, part: Part, rows: list[Row], settings: Sizes
) -> dict[str, Attacked]:
    if min(settings.inputs, settings.slow_inputs) < 1:
        raise ValueError("--inputs and --slow-inputs must be at least 1.")
    clean, attacked = victims(history, part, settings.inputs), {}
    if not len(clean.y):
        raise ValueError("The model gets no input right, so there is nothing to attack.")
    for number, row in enumerate(rows, 1):
        say(f"Attack {number} of {len(rows)}: {row.name}")
        some = clean.rows(np.s_[: settings.slow_inputs if row.slow else None])
        attacked[row.name] = row.attack.run(history, some, settings.seed, settings.work / "cache")
    return attacked


def _chosen(rows: list[Row], settings: Sizes, by_art: bool) -> list[Row]:
    if by_art:
        rows = [replace(row, attack=row.by_art) for row in rows if row.by_art]
    known = {row.name for row in rows} | {row.group for row in rows}
    if not rows or not known >= set(settings.rows):
        raise ValueError(f"Cannot run those rows with these attacks. There are {sorted(known)}.")
    return [row for row in rows if not settings.rows or {row.name, row.group} & set(settings.rows)]


def _quality(history: tj.History, splits: Splits) -> str:
    if not isinstance(history.task, Regression):
        return f"accuracy {Rate.of(correct(history, splits.reporting))}%"
    x, y = splits.reporting
    error = np.asarray(in_batches(history.target, x)).reshape(y.shape) - y
    guess = np.abs(y - np.median(splits.train.y)).mean()
    return (
        f"mean squared error {np.square(error).mean():.3g}, mean absolute error "
        f"{np.abs(error).mean():.3g} (guessing the median: {guess:.3g})"
    )
