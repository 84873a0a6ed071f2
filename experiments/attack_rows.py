"""The attacks that make up the rows of a table, and their cached adversarial inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import trait_jax as tj
from experiments import further_attacks, held_out_attacks, parametric, third_party
from experiments.cache import cached
from experiments.data.splits import Part
from trait_jax.arrays import in_batches


def ours(
    history: tj.History,
    x: np.ndarray,
    y: np.ndarray,
    seed: int,
    *,
    name: str,
    random_target: bool = False,
    **settings: Any,
) -> np.ndarray:
    """The function `name` of `trait_jax.attacks`."""
    if random_target:
        classes = history.target(x[:1]).shape[1]
        settings["target"] = (
            y + np.random.default_rng(seed).integers(1, classes, len(y))
        ) % classes
    return getattr(tj.attacks, name)(history.target, x, y, key=seed, **settings).inputs


def _from(module: ModuleType) -> tuple[Callable[..., np.ndarray], Callable[[], Any]]:
    def make(*arguments: Any, name: str) -> np.ndarray:
        return getattr(module, name)(*arguments)

    return make, lambda: (tj.attacks, tj.tasks, parametric, module)


_MAKERS: dict[str, tuple[Callable[..., np.ndarray], Callable[[], Any]]] = {
    "trait-jax": (ours, lambda: (tj.attacks, tj.tasks)),
    "further": _from(further_attacks),
    "held-out": _from(held_out_attacks),
    "art": (third_party.art, partial(version, "adversarial-robustness-toolbox")),
    "foolbox": (third_party.foolbox, partial(version, "foolbox")),
}
"""Each maker of attacks, and what identifies its code."""


@dataclass(frozen=True)
class Attack:
    maker: str
    name: str
    settings: dict[str, Any] = field(default_factory=dict)

    def inputs(self, history: tj.History, victims: Part, seed: int, cache: Path) -> np.ndarray:
        make, code = _MAKERS[self.maker]
        weights = history if self.name == "transfer" else history.deployed
        depends_on = vars(self), code(), weights, tuple(victims), seed
        compute = partial(make, history, *victims, seed, name=self.name, **self.settings)
        return cached(cache, depends_on, compute)


def attack(maker: str, name: str, /, **settings: Any) -> Attack:
    return Attack(maker, name, settings)


own, art = partial(attack, "trait-jax"), partial(attack, "art")


@dataclass(frozen=True)
class Row:
    """One row of a table. `family` names the rehearsed probes that resemble its attack."""

    name: str
    group: str
    attack: Attack
    by_art: Attack | None = None
    family: str | None = None
    slow: bool = False


def _at(n: int, group: str) -> list[Row]:
    eps = n / 255
    quiet = {"eps": eps, "batch_size": 64, "verbose": False}
    fgsm = art("FastGradientMethod", eps=eps, batch_size=64)
    return [
        Row(
            f"BIM {n}/255",
            group,
            own("bim", eps=eps),
            art("BasicIterativeMethod", **quiet),
            "iterative",
        ),
        Row(f"FGSM {n}/255", group, own("fgsm", eps=eps), fgsm, "one-step"),
        Row(
            f"PGD {n}/255",
            group,
            own("pgd", eps=eps),
            art("ProjectedGradientDescent", **quiet),
            "iterative",
        ),
    ]


TABLE_I = [
    *sorted(_at(8, "paper") + _at(16, "paper"), key=lambda row: row.attack.name),
    Row("CW L-inf", "paper", own("carlini_wagner"), art("CarliniLInfMethod"), "minimal"),
    Row("DeepFool", "paper", own("deepfool"), art("DeepFool"), "minimal"),
    Row(
        "JSMA",
        "paper",
        own("jsma", theta=0.1, random_target=True),
        art("SaliencyMapMethod", batch_size=32),
        "sparse",
    ),
    Row(
        "Boundary",
        "paper",
        own("boundary"),
        art("BoundaryAttack", targeted=False, max_iter=200, verbose=False),
        "minimal",
        slow=True,
    ),
]

_CREEP = {"eps": 8 / 255, "step_size": 0.25 / 255, "steps": 100, "bits": 8}
FAINT = [
    *_at(2, "faint")[1:],
    Row("BIM, stopped at the boundary, 8-bit", "faint", own("bim", stop_at=0.0, **_CREEP)),
    Row("BIM, stopped at margin 5, 8-bit", "faint", own("bim", stop_at=5.0, **_CREEP)),
    Row("DeepFool, 8-bit", "faint", own("deepfool", bits=8)),
]

FURTHER = [
    Row("Square Attack 8/255", "further", attack("further", "square")),
    Row("Sparse-RS, 5 pixels", "further", attack("further", "few_pixels")),
    Row("Rotation and translation", "further", attack("further", "rotation")),
    Row("stAdv flow", "further", attack("further", "flow")),
    Row("ReColorAdv", "further", attack("further", "recolour")),
    Row("LaVAN patch", "further", attack("further", "patch")),
    Row("Universal perturbation 8/255", "further", attack("further", "universal")),
]

HELD_OUT = [
    Row("SimBA-DCT", "held-out", attack("held-out", "simba")),
    Row("Procedural noise 12/255", "held-out", attack("held-out", "gabor")),
    Row("Adversarial frame", "held-out", attack("held-out", "frame")),
    Row("Adversarial fog", "held-out", attack("held-out", "fog")),
    Row("Transfer with momentum 8/255", "held-out", attack("held-out", "transfer")),
]


def fooled(history: tj.History, inputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return ~np.asarray(history.task.correct(in_batches(history.target, inputs), y))


def victims(history: tj.History, part: Part, count: int) -> Part:
    """The first `count` inputs that the target gets right."""
    return part.rows(np.flatnonzero(~fooled(history, *part))[:count])


def median_distances(inputs: np.ndarray, clean: np.ndarray) -> dict[str, float]:
    """In each norm. A change below a thousandth of an 8-bit step does not count towards L0."""
    if not len(inputs):
        return {}
    change = np.abs(inputs - clean).reshape(len(inputs), -1)
    norms = {
        "L0": (change > 4e-6).sum(axis=1),
        "L2": np.linalg.norm(change, axis=1),
        "L-inf": change.max(axis=1),
    }
    return {name: float(f"{np.median(values):.4g}") for name, values in norms.items()}
