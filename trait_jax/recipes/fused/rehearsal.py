"""Reads the signals on benign inputs, on harmless copies of them, and on attacks made from them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from trait_jax.arrays import PyTree, count, default_batch_size, in_batches, take
from trait_jax.history import History
from trait_jax.models import Model
from trait_jax.recipes.fused import copies, probes
from trait_jax.recipes.fused.channels import Samples
from trait_jax.recipes.fused.dice import Dice
from trait_jax.recipes.fused.families import FAMILIES
from trait_jax.recipes.fused.instruments import Instruments, with_leaf
from trait_jax.recipes.fused.panel import Panel
from trait_jax.tasks import Classification, Goal, Regression, Task

_COPIES = {"clean": 1.0, "noisy": 0.4, "grainy": 0.4, "compressed": 0.8}
"""How many of each kind are made, per benign input. A clean copy is a mirror image."""

_FEWEST_INPUTS = 500
_TARGETED_EVERY = 4


class Rehearsal(NamedTuple):
    history: History
    panel: Panel
    benign: dict[str, Samples]
    probes: dict[str, Samples]


def rehearse(history: History, panel: Panel, benign: PyTree, rng: np.random.Generator) -> Rehearsal:
    def read(inputs: PyTree) -> PyTree:
        return jax.tree.map(np.asarray, in_batches(partial(panel.read, history), inputs))

    total, tools = count(benign), panel.instruments
    outputs, values = read(benign)
    if broken := [name for name, value in values.items() if not np.isfinite(value).all()]:
        raise ValueError(f"The signals {broken} are NaN or infinite on some benign inputs.")
    parts = {"clean": [Samples(values, np.arange(total))]}

    if tools is not None:
        stage = _Stage(history, tools, benign, outputs, rng)
        for kind, inputs, rows, overturn in stage.acts():
            outputs, values = read(inputs)
            keep = np.isfinite(np.concatenate(list(values.values()), axis=1)).all(axis=1)
            if overturn is not None:
                keep &= np.asarray(overturn.margins(outputs).min(axis=1) < 0)
            if keep.any():
                parts.setdefault(kind, []).append(Samples(take(values, keep), rows[keep]))

    joined = {kind: jax.tree.map(lambda *a: np.concatenate(a), *p) for kind, p in parts.items()}
    hostile = {kind: joined.pop(kind) for kind in FAMILIES if kind in joined}
    return Rehearsal(history, panel, joined, hostile)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _OnLeaf:
    """The target as a function of the continuous array alone."""

    target: Model
    inputs: PyTree
    leaf: int = field(metadata={"static": True})

    def __call__(self, x: jax.Array) -> PyTree:
        return self.target(with_leaf(self.inputs, self.leaf, x))


class _Stage:
    """Makes copies and probes, a batch at a time."""

    def __init__(
        self,
        history: History,
        tools: Instruments,
        benign: PyTree,
        outputs: PyTree,
        rng: np.random.Generator,
    ) -> None:
        self.history, self.tools, self.benign, self.rng = history, tools, benign, rng
        self.size = min(default_batch_size(), 256)
        self.task: Task = history.task
        if isinstance(self.task, Regression):
            self.spread = float(np.sqrt(np.var(outputs, axis=0).mean()))
            self.task = replace(self.task, tolerance=self.task.tolerance or 0.2 * self.spread)

    def acts(self) -> Iterator[tuple[str, PyTree, np.ndarray, Goal | None]]:
        """Each batch's kind, inputs and benign rows; and for probes, what counts as success."""
        domain, total = self.tools.domain, count(self.benign)
        inputs, x, _ = self._draw()
        reach, margin = probes.typical_distance(
            self._model(inputs), domain, self._goals(inputs, False)[0], x
        )
        shares = {k: n for k, n in _COPIES.items() if k != "clean" or self.tools.symmetric}
        for name, family in FAMILIES.items():
            if reach > 0 and (domain.ordered or not family.ordered):
                shares[name] = family.attempts
        batches = max(total, _FEWEST_INPUTS) / self.size
        plan = [(kind, i) for kind, n in shares.items() for i in range(math.ceil(n * batches))]
        for kind, index in tqdm(plan, "Rehearsing", unit="batch", delay=3, mininterval=1):
            inputs, x, rows = self._draw(mirror_chance=1.0 if kind == "clean" else 0.5)
            dice, overturn = Dice(self.rng, x.shape, reach, margin), None
            if kind in copies.COPIES:
                x = copies.copy(domain, x, kind, dice)
            elif kind in FAMILIES:
                targeted = index % _TARGETED_EVERY == _TARGETED_EVERY - 1
                goal, overturn = self._goals(inputs, targeted)
                x = np.asarray(
                    probes.probe(self._model(inputs), domain, goal, x, FAMILIES[kind], dice)
                )
            yield kind, with_leaf(inputs, self.tools.leaf, x), rows, overturn

    def _draw(self, mirror_chance: float = 0.0) -> tuple[PyTree, np.ndarray, np.ndarray]:
        rows = self.rng.integers(count(self.benign), size=self.size)
        inputs = take(self.benign, rows)
        x = np.asarray(jax.tree.leaves(inputs)[self.tools.leaf], np.float32)
        if self.tools.symmetric and self.rng.random() < mirror_chance:
            x = np.flip(x, self.rng.choice(self.tools.symmetric) + 1).copy()
        return with_leaf(inputs, self.tools.leaf, x), x, rows

    def _model(self, inputs: PyTree) -> Model:
        return _OnLeaf(self.history.target, inputs, self.tools.leaf)

    def _goals(self, inputs: PyTree, targeted: bool) -> tuple[Goal, Goal]:
        """What the probes aim for, and the goal of merely overturning the answer."""
        task, outputs = self.task, self.history.target(inputs)
        labels = task.labels(outputs)
        target = None
        if isinstance(task, Regression):
            values = task.vector(outputs).shape[1]
            heading = np.eye(values)[self.rng.integers(values, size=self.size)]
            far = 100 * max(self.spread, task.tolerance) * self.rng.choice([-1, 1], (self.size, 1))
            target = task.vector(outputs) + far * heading
        elif targeted and isinstance(task, Classification):
            classes = task.vector(outputs).shape[1]
            target = (labels + self.rng.integers(1, classes, self.size)) % classes
        return task.goal(outputs, labels, target), task.goal(outputs, labels, None)
