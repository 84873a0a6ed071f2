"""The attacks that make up the rows of a table, and their cached adversarial inputs."""

from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import trait_jax as tj
from experiments import parametric, third_party
from experiments.cache import cached, fingerprint
from experiments.data.splits import Part
from trait_jax.arrays import PyTree, in_batches, take
from trait_jax.evaluation.metrics import Rate

_THIRD_PARTIES = {"art": "adversarial-robustness-toolbox", "foolbox": "foolbox"}


def ours(
    history: tj.History,
    x: PyTree,
    y: np.ndarray,
    seed: int,
    *,
    name: str,
    random_target: bool = False,
    **settings: Any,
) -> PyTree:
    """The function `name` of `trait_jax.attacks`."""
    if random_target:
        classes = history.target(take(x, np.s_[:1])).shape[1]
        offsets = np.random.default_rng(seed).integers(1, classes, len(y))
        settings["target"] = (y + offsets) % classes
    function = getattr(tj.attacks, name)
    return function(history.target, x, y, key=seed, task=history.task, **settings).inputs


class Attacked(NamedTuple):
    """The adversarial inputs that fool the target, their share, and their median distances."""

    inputs: PyTree
    success: Rate
    distances: dict[str, float]


@dataclass(frozen=True)
class Attack:
    """`maker` is `"trait-jax"`, `"art"`, `"foolbox"`, or the module here that has `name`."""

    maker: str
    name: str
    settings: dict[str, Any] = field(default_factory=dict)

    def make(self, history: tj.History, victims: Part, seed: int) -> PyTree:
        if self.maker in ("trait-jax", *_THIRD_PARTIES):
            maker = getattr(third_party, self.maker, ours)
            return maker(history, *victims, seed, name=self.name, **self.settings)
        return getattr(self._code()[-1], self.name)(history, *victims, seed, **self.settings)

    def inputs(self, history: tj.History, victims: Part, seed: int, cache: Path) -> PyTree:
        depends_on = vars(self), self._code(), fingerprint(history), tuple(victims), seed
        return cached(cache, depends_on, partial(self.make, history, victims, seed))

    def run(self, history: tj.History, victims: Part, seed: int, cache: Path) -> Attacked:
        return judged(history, victims, self.inputs(history, victims, seed, cache))

    def _code(self) -> tuple[Any, ...]:
        if self.maker in _THIRD_PARTIES:
            return (version(_THIRD_PARTIES[self.maker]),)
        own = () if self.maker == "trait-jax" else (import_module(f"experiments.{self.maker}"),)
        return tj.attacks, tj.tasks, parametric, *own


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


def correct(history: tj.History, part: Part) -> np.ndarray:
    return np.asarray(history.task.correct(in_batches(history.target, part.x), part.y))


def victims(history: tj.History, part: Part, count: int) -> Part:
    """The first `count` inputs that the target gets right."""
    rows = np.flatnonzero(correct(history, part.rows(np.s_[: 2 * count])))
    return part.rows(
        (rows if len(rows) >= count else np.flatnonzero(correct(history, part)))[:count]
    )


def judged(history: tj.History, clean: Part, inputs: PyTree) -> Attacked:
    """Inputs may come with `changed`: each one's share of rewritten words."""
    changed = inputs.pop("changed", None) if isinstance(inputs, dict) else None
    inputs = jax.tree.map(lambda new, old: np.asarray(new, old.dtype), inputs, clean.x)
    before, after = (in_batches(history.target, x) for x in (clean.x, inputs))
    success = np.asarray(history.task.goal(before, clean.y, None).margins(after).min(axis=1) < 0)
    if changed is None:
        new, old = (max(jax.tree.leaves(x), key=lambda a: a.nbytes) for x in (inputs, clean.x))
        change = np.abs(new - old).reshape(len(success), -1)
        sizes = {
            "L0": (change > 4e-6).sum(axis=1),  # A thousandth of an 8-bit step is no change.
            "L2": np.linalg.norm(change, axis=1),
            "L-inf": change.max(axis=1),
        }
    else:
        sizes = {"words changed": changed}
    medians = {n: float(f"{np.median(v[success]):.4g}") for n, v in sizes.items() if success.any()}
    return Attacked(take(inputs, success), Rate.of(success), medians)
