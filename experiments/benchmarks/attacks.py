"""Our attacks' time beside ART's and foolbox's, with the success and distance that it buys."""

from functools import partial
from typing import Any

from experiments.attack_rows import Attack, art, attack, judged, own, victims
from experiments.benchmarks.timing import interleaved
from experiments.cifar10 import Victim
from experiments.command import records, say
from experiments.data.splits import Part
from trait_jax.evaluation.metrics import seconds

foolbox = partial(attack, "foolbox")
_EPS = 8 / 255
_PATIENCE = 15.0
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
    # Ours gets enough steps to end at least as near as the other does.
    "Boundary, beside ART": (
        16,
        "L2",
        own("boundary", steps=2600),
        art("BoundaryAttack", targeted=False, max_iter=200, verbose=False),
    ),
    "Boundary, beside foolbox": (
        16,
        "L2",
        own("boundary", steps=1500),
        foolbox("BoundaryAttack", steps=5000),
    ),
}


def measure(victim: Victim) -> tuple[dict[str, Any], str]:
    splits, history, model = victim.prepare()
    trials: list[dict[str, Any]] = []
    made: dict[str, Any] = {}

    def make(one: Attack, clean: Part) -> Any:
        made[one.maker] = one.make(history, clean, victim.seed)
        return made[one.maker]

    for name, (count, norm, *attacks) in _CASES.items():
        say(f"Timing {name}")
        clean = victims(history, splits.reporting, count)
        first = seconds(partial(make, attacks[0], clean))  # It compiles.
        times = interleaved({one.maker: partial(make, one, clean) for one in attacks}, _PATIENCE)
        for maker, taken in times.items():
            result, is_ours = judged(history, clean, made[maker]), maker == "trait-jax"
            trials.append(
                {
                    "attack": f"{name}, {count} inputs",
                    "by": maker,
                    "success, %": round(100 * result.success.value),
                    "median distance": f"{norm} {result.distances.get(norm)}",
                    "seconds": f"{taken:.2f}" + f" (first run {first:.1f})" * is_ours,
                    "we are faster by": "" if is_ours else f"{taken / times['trait-jax']:.1f}x",
                }
            )
    return {"trials": trials}, f"# Attacks beside ART and foolbox\n\n{model}.\n\n{records(trials)}"
