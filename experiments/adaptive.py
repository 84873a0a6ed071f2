"""Attacks the detectors themselves with `evade`: `python -m experiments.adaptive`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

import trait_jax as tj
from experiments import fitting, histories
from experiments.attack_rows import fooled, victims
from experiments.cache import cached
from experiments.cifar10 import Victim
from experiments.command import main, provenance, publish, say, table
from experiments.data.splits import Splits
from trait_jax.evaluation.metrics import Rate

_ATTACKERS = {
    1: "has the target and this library",
    2: "also trains a history with another seed",
    3: "has the defender's checkpoints and detector",
}


@dataclass(frozen=True)
class Settings(Victim):
    """Measure how many inputs end up fooled and accepted, at 1% FRR and with 8-bit output."""

    attackers: tuple[Literal[1, 2, 3], ...] = (1, 2, 3)
    """1 has the target; 2 also trains a surrogate history; 3 has the detector itself."""
    recipes: tuple[Literal["fused", "paper"], ...] = ("fused", "paper")
    eps: tuple[int, ...] = (2, 4, 8)
    """In 1/255."""
    inputs: int = 256
    steps: int = 100
    """For each method and restart."""
    restarts: int = 1
    methods: tuple[str, ...] = ("joint", "selective", "orthogonal", "search")


def _surrogate_history(attacker: int, history: tj.History, settings: Settings) -> tj.History:
    if attacker == 1:
        return histories.target_only(history)
    own = replace(settings, seed=settings.seed + 1, train=True).prepare()[1]
    return replace(own, deployed=history.deployed)


def _known_detector(
    attacker: int, recipe: str, history: tj.History, splits: Splits, settings: Settings
) -> tuple[tj.Detector, str]:
    """What the attacker aims at. A surrogate is fitted on other inputs, with another key."""
    if attacker == 3:
        return fitting.fitted(history, splits.benign, recipe, settings)
    surrogate = _surrogate_history(attacker, history, settings)
    return fitting.fitted(
        surrogate, splits.tuning, recipe, replace(settings, seed=settings.seed + 1)
    )


def _evade(detector: tj.Detector, x: np.ndarray, y: np.ndarray, **options: Any) -> Any:
    return tj.attacks.evade(detector, x, y, **options).inputs


def adaptive(settings: Settings) -> None:
    splits, history, model = settings.prepare()
    clean = victims(history, splits.reporting, settings.inputs)
    trials = []
    for recipe in settings.recipes:
        defender = fitting.fitted(history, splits.benign, recipe, settings)[0]
        for attacker in settings.attackers:
            known, identity = _known_detector(attacker, recipe, history, splits, settings)
            for eps in settings.eps:
                say(f"Attacker {attacker} against the {recipe} recipe at {eps}/255")
                options: dict[str, Any] = {
                    "eps": eps / 255,
                    "bits": 8,
                    "key": settings.seed,
                    "steps": settings.steps,
                    "restarts": settings.restarts,
                    "methods": settings.methods,
                    # With only a surrogate to go by, the deeper under its threshold the better.
                    "stop_at": 0.0 if attacker == 3 else np.inf,
                }
                depends_on = tj.attacks, identity, tuple(clean), options
                inputs = cached(
                    settings.work / "cache", depends_on, partial(_evade, known, *clean, **options)
                )
                wrong = fooled(history, inputs, clean.y)
                passed = wrong & ~np.asarray(defender(inputs).rejected)
                trials.append(
                    {
                        "recipe": recipe,
                        "attacker": f"{attacker}: {_ATTACKERS[attacker]}",
                        "eps": f"{eps}/255",
                        "fooled": Rate.of(wrong),
                        "fooled and accepted": Rate.of(passed),
                    }
                )

    text = (
        f"# Adaptive attacks\n\n{model}; {len(clean.x)} correctly classified inputs; 1% FRR; 8-bit "
        f"output; `evade` with {', '.join(settings.methods)}, {settings.steps} steps each. In %, "
        "with exact 95% intervals.\n\n"
    ) + table(list(trials[0]), [list(trial.values()) for trial in trials])
    publish(settings.folder("adaptive"), {"about": provenance(settings), "trials": trials}, text)


if __name__ == "__main__":
    main(adaptive, Settings)
