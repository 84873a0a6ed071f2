"""Our attacks' time beside ART's and foolbox's, with the success and distance that it buys."""

import time
from functools import partial
from typing import Any

from experiments.attack_rows import art, attack, judged, own, victims
from experiments.cifar10 import Victim
from experiments.command import records, say

foolbox = partial(attack, "foolbox")
_EPS = 8 / 255
_CASES: dict[str, tuple[Any, ...]] = {
    "PGD, 40 steps": (
        128,
        "L-inf",
        own("pgd", eps=_EPS),
        art("ProjectedGradientDescent", eps=_EPS, eps_step=_EPS / 4, max_iter=40, batch_size=64),
        foolbox("LinfPGD", eps=_EPS),
    ),
    "DeepFool": (
        32,
        "L2",
        own("deepfool"),
        art("DeepFool", batch_size=32),
        foolbox("L2DeepFoolAttack"),
    ),
    "CW L-inf": (16, "L-inf", own("carlini_wagner"), art("CarliniLInfMethod", batch_size=16)),
    "JSMA": (
        32,
        "L0",
        own("jsma", theta=0.1, random_target=True),
        art("SaliencyMapMethod", batch_size=32),
    ),
    "Boundary": (
        16,
        "L2",
        own("boundary", steps=2000),  # Enough to get as near as either of the others.
        art("BoundaryAttack", targeted=False, max_iter=200, verbose=False),
        foolbox("BoundaryAttack", steps=5000),
    ),
}


def measure(victim: Victim) -> tuple[dict[str, Any], str]:
    splits, history, model = victim.prepare()
    trials: list[dict[str, Any]] = []
    for name, (count, norm, *attacks) in _CASES.items():
        clean, times = victims(history, splits.reporting, count), []
        for one in (attacks[0], *attacks):  # Ours runs twice, since the first run compiles.
            say(f"Timing {name} by {one.maker}")
            started = time.perf_counter()
            result = judged(history, clean, one.make(history, clean, victim.seed))
            times.append(time.perf_counter() - started)
            if len(times) > 1:
                is_ours = len(times) == 2
                trials.append(
                    {
                        "attack": f"{name}, {count} inputs",
                        "by": one.maker,
                        "success, %": round(100 * result.success.value),
                        "median distance": f"{norm} {result.distances.get(norm)}",
                        "seconds": f"{times[-1]:.2f}" + f" (first run {times[0]:.1f})" * is_ours,
                        "we are faster by": "" if is_ours else f"{times[-1] / times[1]:.1f}x",
                    }
                )
    return {"trials": trials}, f"# Attacks beside ART and foolbox\n\n{model}.\n\n{records(trials)}"
