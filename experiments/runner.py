"""The one runner: attack, fit, score, report. Every stage is cached, so a rerun resumes."""

import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

import trait_jax as tj
from experiments import ablation, as_described, figures, fitting, histories, report
from experiments.attack_rows import Row, fooled, median_distances, victims
from experiments.cache import cached
from experiments.command import Common, provenance, publish, say
from experiments.corruptions import corrupted
from experiments.data.splits import Splits
from experiments.report import BENIGN, FRRS
from trait_jax.arrays import in_batches
from trait_jax.evaluation.metrics import Rate, auc
from trait_jax.recipes.paper import PaperScorer

_ABLATED = 400
"""Inputs of each row that the ablation uses."""


@dataclass(frozen=True)
class RunSettings(Common):
    attacks: Literal["ours", "art"] = "ours"
    """Who makes the attacks. `art` needs the `compare` extra, and keeps the rows that ART has."""
    inputs: int = 1000
    """Correctly classified inputs to attack in each row."""
    slow_inputs: int = 200
    """The same for the Boundary attack."""
    rows: tuple[str, ...] = ()
    """Run only these rows, or these groups of rows (paper, faint, further, held-out)."""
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
    claims: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    claimed_on: str | None = None


def run(experiment: Experiment, settings: RunSettings) -> None:
    started = time.monotonic()
    history, splits, cache = experiment.history, experiment.splits, settings.work / "cache"
    rows = _chosen(experiment.rows, settings)
    accuracy = Rate.of(~fooled(history, *splits.reporting))
    say(f"{experiment.model}: {len(history)} checkpoints, {100 * accuracy.value:.1f}% accurate")

    attacks, sets = {}, {}
    for number, row in enumerate(rows, 1):
        say(f"Attack {number} of {len(rows)}: {row.name}")
        attacks[row.name], sets[row.name] = _attack(experiment, row, settings)
    sets[BENIGN] = splits.reporting.x
    sets |= corrupted(splits.reporting.x[: 2 * settings.inputs], settings.seed)

    rejected, scores, detectors = {}, {}, {}
    for recipe in ("paper", "fused"):
        say(f"Fitting and scoring the {recipe} recipe")
        detector, identity = fitting.fitted(history, splits.benign, recipe, settings)
        detectors[recipe] = detector
        scores[recipe] = {
            name: cached(cache, (identity, x), partial(_scores, detector, x, cache))
            for name, x in sets.items()
        }
        thresholds = [float(detector.with_frr(frr).threshold) for frr in FRRS]
        rejected[recipe] = {
            name: [Rate.of(s > threshold) for threshold in thresholds]
            for name, s in scores[recipe].items()
        }
        for name, details in attacks.items():
            if len(sets[name]):
                details["auc"][recipe] = round(auc(scores[recipe][BENIGN], scores[recipe][name]), 4)

    results: dict[str, Any] = {"attacks": attacks, "rejected": rejected}
    if settings.extras:
        say("Training the SVDD as the paper describes")
        table_i = [row.name for row in rows if row.group == "paper"]
        subset = {name: sets[name] for name in (*table_i, BENIGN)}
        rejected["described"] = as_described.rejected(history, splits.benign, subset, settings)
        fewer = {name: x if name == BENIGN else x[:_ABLATED] for name, x in sets.items()}
        results |= ablation.ablate(history, splits.benign.x, fewer, rows, settings)

    say("Drawing")
    folder = settings.folder(experiment.name)
    figures.draw(folder, detectors["paper"], rows, sets, scores, settings.seed)
    about = provenance(settings) | {
        "data": splits.name,
        "model": experiment.model,
        "checkpoints": len(history),
        "accuracy": accuracy,
        "benign": len(splits.benign.x),
        "attacks": settings.attacks,
        "claimed_on": experiment.claimed_on,
        "frrs": FRRS,
        "minutes": round((time.monotonic() - started) / 60, 1),
    }
    results = {"about": about, **results}
    publish(folder, results, report.markdown(results))


def _chosen(rows: list[Row], settings: RunSettings) -> list[Row]:
    if settings.attacks == "art":
        rows = [replace(row, attack=row.by_art) for row in rows if row.by_art]
    known = {row.name for row in rows} | {row.group for row in rows}
    if not rows or not known >= set(settings.rows):
        raise ValueError(f"Cannot run those rows with these attacks. There are {sorted(known)}.")
    if min(settings.inputs, settings.slow_inputs) < 1:
        raise ValueError("--inputs and --slow-inputs must be at least 1.")
    return [row for row in rows if not settings.rows or {row.name, row.group} & set(settings.rows)]


def _attack(
    experiment: Experiment, row: Row, settings: RunSettings
) -> tuple[dict[str, Any], np.ndarray]:
    """What is reported about an attack, and its successful inputs."""
    history = experiment.history
    count = settings.slow_inputs if row.slow else settings.inputs
    clean = victims(history, experiment.splits.reporting, count)
    inputs = row.attack.inputs(history, clean, settings.seed, settings.work / "cache")
    success = fooled(history, inputs, clean.y)
    details = {
        "group": row.group,
        "attack": row.attack,
        "success": Rate.of(success),
        "median_distance": median_distances(inputs[success], clean.x[success]),
        "claim": experiment.claims.get(row.name),
        "auc": {},
    }
    return details, inputs[success].astype(np.float32)


def _scores(detector: tj.Detector, x: np.ndarray, cache: Path) -> Any:
    if isinstance(detector.scorer, PaperScorer) and len(x):
        outputs = histories.cached_outputs(detector.history, x, cache)
        return in_batches(partial(detector.scorer.read_outputs, detector.history), outputs).score
    return detector.score(x)
