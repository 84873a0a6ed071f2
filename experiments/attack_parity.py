"""Our attacks beside ART's and foolbox's: `python -m experiments.attack_parity`.

All see the same weights and the same inputs. It needs the `compare` extra.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from experiments.attack_rows import Attack, art, attack, own, victims
from experiments.cifar10 import Victim
from experiments.command import main, provenance, publish, say, table
from experiments.image_rows import FAINT, TABLE_I

foolbox = partial(attack, "foolbox")
_BY_ART = {row.name: row.by_art for row in TABLE_I + FAINT if row.by_art}


def _bounded(n: int) -> dict[str, tuple[str | None, list[Attack]]]:
    """ART's default step overshoots a small ball, so it gets a sensible one."""
    eps = n / 255
    tuned = {"eps": eps, "eps_step": eps / 4, "max_iter": 40, "batch_size": 64, "verbose": False}
    rivals = {
        "fgsm": (art("FastGradientMethod", eps=eps, batch_size=64), foolbox("FGSM", eps=eps)),
        "bim": (art("BasicIterativeMethod", **tuned), foolbox("LinfBasicIterativeAttack", eps=eps)),
        "pgd": (art("ProjectedGradientDescent", **tuned), foolbox("LinfPGD", eps=eps)),
    }
    return {
        f"{name.upper()} {n}/255": (None, [own(name, eps=eps), *r]) for name, r in rivals.items()
    }


_CASES: dict[str, tuple[str | None, list[Attack]]] = {
    **_bounded(1),
    **_bounded(8),
    "CW L-inf": ("L-inf", [own("carlini_wagner"), _BY_ART["CW L-inf"]]),
    "CW L2": (
        "L2",
        [
            own("carlini_wagner", norm=2),
            art("CarliniL2Method", batch_size=50),
            foolbox("L2CarliniWagnerAttack", steps=200),
        ],
    ),
    "DeepFool": ("L2", [own("deepfool"), _BY_ART["DeepFool"], foolbox("L2DeepFoolAttack")]),
    "JSMA": ("L0", [own("jsma", theta=0.1, random_target=True), _BY_ART["JSMA"]]),
    "Boundary": (
        "L2",
        [own("boundary", steps=5000), _BY_ART["Boundary"], foolbox("BoundaryAttack", steps=5000)],
    ),
}
_SLOW = ("Boundary", "CW L2")


@dataclass(frozen=True)
class Settings(Victim):
    """Compare success rates and median distances with ART's and foolbox's."""

    inputs: int = 250
    slow_inputs: int = 100
    """For Boundary and CW L2."""


def compare(settings: Settings) -> None:
    splits, history, model = settings.prepare()
    cases: dict[str, dict[str, Any]] = {}
    lines = []
    for name, (norm, attacks) in _CASES.items():
        clean = victims(
            history, splits.reporting, settings.slow_inputs if name in _SLOW else settings.inputs
        )
        cases[name], cells = {}, {}
        for one in attacks:
            say(f"{name} by {one.maker}")
            _, rate, distances = one.run(history, clean, settings.seed, settings.work / "cache")
            cases[name][one.maker] = {"attack": one, "success": rate, "median_distance": distances}
            cells[one.maker] = f"{100 * rate.value:.1f}" + (
                f", {distances.get(norm)}" if norm else ""
            )
        label = f"{name} (median {norm})" if norm else name
        lines.append(
            [
                label,
                len(clean.x),
                *(cells.get(m, "has none") for m in ("trait-jax", "art", "foolbox")),
            ]
        )

    text = (
        f"# Attacks beside ART's and foolbox's\n\n{model}. Success in %, then the median "
        "distance of the successes. `results.json` has each attack's settings.\n\n"
    ) + table(["attack", "inputs", "trait-jax", "ART", "foolbox"], lines)
    publish(settings.folder("attack-parity"), {"about": provenance(settings), "cases": cases}, text)


if __name__ == "__main__":
    main(compare, Settings)
