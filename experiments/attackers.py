"""The three adaptive attackers, and what each has to aim at."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

import trait_jax as tj
from experiments import fitting, histories
from experiments.attack_rows import judged
from experiments.cache import cached
from experiments.cifar10 import Victim
from experiments.data.splits import Part
from trait_jax.evaluation.metrics import Rate

ATTACKERS = {
    1: "has the target and this library",
    2: "also trains a history with another seed",
    3: "has the defender's checkpoints and detector",
}


def known_history(attacker: int, history: tj.History, victim: Victim) -> tj.History:
    if attacker == 2:
        own = replace(victim, seed=victim.seed + 1, train=True).prepare()[1]
        return replace(own, deployed=history.deployed)
    return histories.target_only(history) if attacker == 1 else history


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Ensemble:
    """Surrogates with different keys. What passes them all depends less on any one's secrets."""

    detectors: list[tj.Detector]
    threshold: float = 0.0

    @property
    def history(self) -> tj.History:
        return self.detectors[0].history

    def score(self, x: jax.Array) -> Any:
        return sum(d.score(x) - d.threshold for d in self.detectors) / len(self.detectors)


def surrogates(
    history: tj.History, benign: Part, recipe: Any, victim: Victim, number: int
) -> list[fitting.Fitted]:
    seeds = victim.seed + 1 + np.arange(number)
    return [fitting.fitted(history, benign, recipe, replace(victim, seed=int(s))) for s in seeds]


def _evade(detectors: list[tj.Detector], clean: Part, options: dict[str, Any]) -> Any:
    return tj.attacks.evade(Ensemble(detectors), *clean, **options).inputs


def evaded(
    defender: fitting.Fitted, known: list[fitting.Fitted], clean: Part, **options: Any
) -> np.ndarray:
    """`evade` aimed at the `known` detectors."""
    settings = defender.settings
    # With only surrogates to go by, the deeper under their thresholds the better.
    stop_at = 0.01 * abs(float(defender.detector.threshold)) if known[0] is defender else np.inf
    options = {"key": settings.seed, "restarts": 1, "stop_at": stop_at} | options
    depends_on = tj.attacks, [fit.identity for fit in known], tuple(clean), options
    compute = partial(_evade, [fit.detector for fit in known], clean, options)
    return cached(settings.work / "cache", depends_on, compute)


def outcome(defender: fitting.Fitted, clean: Part, inputs: np.ndarray) -> dict[str, Rate]:
    wrong, fooled, _ = judged(defender.detector.history, clean, inputs)
    passed = fooled.count - defender.rejected(wrong).count
    return {"fooled": fooled, "fooled and accepted": Rate(passed, fooled.total)}
