"""The paper's own adaptive attack (its section 7), and its Figure 10."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import trait_jax as tj
from experiments import fitting
from experiments.attack_rows import correct, victims
from experiments.attackers import known_history
from experiments.cache import cached, fingerprint
from experiments.cifar10 import Victim
from experiments.command import records, say
from experiments.data.splits import Part, Splits
from trait_jax.evaluation import plots
from trait_jax.evaluation.metrics import Rate

_EPS = 8 / 255
_STEPS = 10
_CLAIMS = {
    ("defender's", 1, 0.19): "success 3.3; 95.20 rejected",
    ("defender's", 1, 0.52): "success 76",
    ("surrogate", 1, 0.19): "over 99 rejected",
}


def _distances(history: tj.History, inputs: np.ndarray, clean: np.ndarray) -> np.ndarray:
    new, old = (np.asarray(tj.synthetic_loss(history, x)) for x in (inputs, clean))
    return np.square(new - old).sum(axis=1)


def _attack(
    history: tj.History, clean: Part, span: Any, steps: int, threshold: float, victim: Victim
) -> tuple[np.ndarray, np.ndarray]:
    options: dict[str, Any] = {"threshold": threshold, "distance_range": span, "steps": steps}

    def compute() -> dict[str, Any]:
        result = tj.attacks.trajectory_matching(history, *clean, _EPS, key=victim.seed, **options)
        return {"inputs": result.inputs, "success": result.success}

    depends_on = tj.attacks, fingerprint(history), tuple(clean), options, victim.seed
    result = cached(victim.work / "cache", depends_on, compute)
    return result["inputs"], result["success"]


def report(
    history: tj.History, splits: Splits, clean: Part, victim: Victim, folder: Path
) -> tuple[list[dict[str, Any]], str]:
    fits = {r: fitting.fitted(history, splits.benign, r, victim) for r in ("paper", "fused")}
    sample = victims(history, splits.tuning, len(clean.y))
    plain = np.asarray(tj.attacks.fgsm(history.target, *sample, _EPS).inputs)
    shown = {"FGSM": plain[~correct(history, Part(plain, sample.y))]}
    trials = []
    for name, attacker in (("defender's", 3), ("surrogate", 2)):
        known = known_history(attacker, history, victim)
        distances = _distances(known, plain, sample.x)
        span = round(float(distances.min()), 2), round(float(distances.max()), 2)
        for steps, threshold in product((1, _STEPS), (0.19, 0.52)):
            say(f"Trajectory matching on the {name} checkpoints, {steps} steps, under {threshold}")
            inputs, success = _attack(known, clean, span, steps, threshold, victim)
            if (steps, threshold) == (1, 0.19):
                shown[f"Matched on the {name} checkpoints"] = inputs[success]
            trials.append(
                {"checkpoints": name, "steps": steps, "threshold": threshold}
                | {"success": Rate.of(success)}
                | {f"rejected by {r}": fit.rejected(inputs[success]) for r, fit in fits.items()}
                | {"paper's claim": _CLAIMS.get((name, steps, threshold), "")}
            )

    figure = Figure((14, 3.6), layout="constrained")
    benign = np.asarray(tj.synthetic_loss(history, clean.x))
    for axes, (title, x) in zip(figure.subplots(1, 3), shown.items(), strict=True):
        if len(x):
            plots.draw_trajectories(axes, benign, np.asarray(tj.synthetic_loss(history, x)))
        axes.set_title(title)
    figure.savefig(folder / "figure10.png", dpi=90)
    return trials, (
        f"## The paper's setting\n\n`trajectory_matching` at 8/255 with lambda 1, on "
        f"{len(clean.y)} inputs. The normalisers are the least and greatest trajectory distance of "
        "plain FGSM on the tuning split. The paper takes one step, on ResNet18.\n\n"
        f"{records(trials)}\n\n![The paper's Figure 10](figure10.png)"
    )
