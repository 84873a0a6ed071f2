"""Makes harmless copies of the benign inputs, and attacks on them, a batch at a time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np
from tqdm import tqdm

from trait_jax.arrays import PyTree, count, default_batch_size, in_batches, per_row, take, with_leaf
from trait_jax.history import History
from trait_jax.recipes.fused import copies, probes
from trait_jax.recipes.fused.dice import Dice
from trait_jax.recipes.fused.evidence import Kit, needed
from trait_jax.recipes.fused.families import FAMILIES
from trait_jax.recipes.fused.swaps import SWAPS, swap
from trait_jax.tasks import Classification, Goal, Regression, Task, overturning
from trait_jax.tokens import find_tokens

_COPIES = {"moved": 1.5, "noisy": 0.5, "grainy": 0.5, "compressed": 0.8}
"""How many of each kind are made, per benign input."""

_FEWEST_INPUTS = 500
_TARGETED_EVERY = 4

Act = tuple[str, PyTree, np.ndarray, Goal | None]
"""A batch's kind, its inputs and their benign rows; and for probes, what counts as success."""


class Stage:
    def __init__(
        self, history: History, kit: Kit, benign: PyTree, rng: np.random.Generator
    ) -> None:
        self.history, self.kit, self.benign, self.rng = history, kit, benign, rng
        self.size = min(default_batch_size(), 256)
        tools = kit.instruments
        self.movable = (
            [] if tools is None else [a for a in tools.movable if a >= tools.domain.ragged]
        )
        self.moves = bool(tools and (tools.symmetric or self.movable))
        self.task: Task = history.task
        if isinstance(self.task, Regression):
            outputs = in_batches(history.target, benign)
            values, real = map(np.asarray, (self.task.values(outputs), self.task.real(outputs)))
            self.spread = float(np.sqrt(np.ma.array(values, mask=~real).var(axis=0).mean()))
            self.task = replace(self.task, tolerance=self.task.tolerance or 0.2 * self.spread)

    def clean(self) -> Iterator[tuple[PyTree, np.ndarray]]:
        """Every benign input, and as many moved copies, with their rows."""
        total = count(self.benign)
        for rows in np.resize(np.arange(total), (-(-total // self.size), self.size)):
            yield take(self.benign, rows), rows
            if self.moves:
                yield self._draw(1.0)

    def acts(self) -> Iterator[Act]:
        if self.kit.instruments is not None:
            return self._on_floats()
        return iter(()) if self.kit.vocabulary is None else self._on_tokens()

    def _plan(self, shares: dict[str, float]) -> Iterator[tuple[str, bool]]:
        """Each batch's kind, and whether its probes are targeted."""
        total = count(self.benign)
        batches = max(total, min(_FEWEST_INPUTS, 4 * total)) / self.size
        plan = [(kind, i) for kind, n in shares.items() for i in range(math.ceil(n * batches))]
        for kind, index in tqdm(plan, "Rehearsing", unit="batch", delay=3, mininterval=1):
            yield kind, index % _TARGETED_EVERY == _TARGETED_EVERY - 1

    def _on_floats(self) -> Iterator[Act]:
        tools, target = needed(self.kit.instruments), self.history.target
        domain, leaf = tools.domain, tools.leaf
        others = [self.history.other(rank) for rank in range(len(self.history) - 1)]
        inputs = self._draw(0.0)[0]
        reach, margin = probes.typical_distance(
            probes.OnLeaf(target, inputs, leaf),
            domain,
            self._goals(inputs, False)[0],
            self._x(inputs),
        )
        shares = {kind: n for kind, n in _COPIES.items() if kind != "moved" or self.moves}
        for name, family in FAMILIES.items():
            if reach > 0 and (domain.ordered or not family.ordered):
                shares[name] = family.attempts
        for kind, targeted in self._plan(shares):
            inputs, rows = self._draw(1.0 if kind == "moved" else 0.6)
            x, live = self._x(inputs), self._live(inputs)
            dice, overturn = Dice(self.rng, x.shape, reach, margin), None
            if kind in copies.COPIES:
                x = copies.copy(domain, x, live, kind, dice)
            elif kind in FAMILIES:
                goal, overturn = self._goals(inputs, targeted)
                guides = others if FAMILIES[kind].borrowed else [target]
                shuffled = [guides[index] for index in self.rng.permutation(len(guides))]
                models = itertools.cycle([probes.OnLeaf(model, inputs, leaf) for model in shuffled])
                x = np.asarray(probes.probe(models, domain, goal, x, live, FAMILIES[kind], dice))
            yield kind, with_leaf(inputs, leaf, x), rows, overturn

    def _on_tokens(self) -> Iterator[Act]:
        vocabulary, target = needed(self.kit.vocabulary), self.history.target
        inputs = self._draw(0.0)[0]
        table = needed(find_tokens(target, inputs))[1]
        margin = float(np.median(self._goals(inputs, False)[0].margins(target(inputs)).min(axis=1)))
        for kind, targeted in self._plan({name: swaps.attempts for name, swaps in SWAPS.items()}):
            inputs, rows = self._draw(0.0)
            goal, overturn = self._goals(inputs, targeted)
            real = np.asarray(self.kit.padding.real(inputs) if self.kit.padding else True)
            dice = Dice(self.rng, (self.size,), 0, margin)
            yield (
                kind,
                swap(target, table, vocabulary, goal, inputs, real, SWAPS[kind], dice),
                rows,
                overturn,
            )

    def _x(self, inputs: PyTree) -> np.ndarray:
        return np.asarray(jax.tree.leaves(inputs)[needed(self.kit.instruments).leaf], np.float32)

    def _live(self, inputs: PyTree) -> np.ndarray:
        """Where a change may fall. One in the padding would give itself away, and teach nothing."""
        domain, x = needed(self.kit.instruments).domain, self._x(inputs)
        live = np.ones(x.shape, bool)
        if domain.ragged:
            live &= np.asarray(per_row(needed(self.kit.padding).real(inputs), x))
        elif domain.ordered == (0,) and domain.window[0] < x.shape[1]:
            # Without a mask, a sequence's padding is the zeros that it ends in.
            sounding = x.reshape(*x.shape[:2], -1).any(axis=-1) | (
                self.rng.random((len(x), 1)) < 0.1
            )
            live &= np.asarray(per_row(np.maximum.accumulate(sounding[:, ::-1], 1)[:, ::-1], x))
        return live

    def _draw(self, moved_share: float) -> tuple[PyTree, np.ndarray]:
        rows = self.rng.integers(count(self.benign), size=self.size)
        inputs, tools = take(self.benign, rows), self.kit.instruments
        if tools is None:
            return inputs, rows
        x = self._x(inputs)
        if self.rng.random() < moved_share:
            x = copies.moved(x, tools.symmetric, tuple(self.movable), self.rng)
        return with_leaf(inputs, tools.leaf, x), rows

    def _goals(self, inputs: PyTree, targeted: bool) -> tuple[Goal, Goal]:
        """What the probes aim for, and the goal of merely overturning the answer."""
        task, outputs = self.task, self.history.target(inputs)
        labels = task.labels(outputs)
        target = None
        if isinstance(task, Regression):
            ranks = np.asarray(task.real(outputs)).cumsum(axis=1)
            heading = np.diff(ranks > self.rng.integers(ranks[:, -1])[:, None], prepend=False)
            far = 100 * max(self.spread, task.tolerance) * self.rng.choice([-1, 1], (self.size, 1))
            target = task.values(outputs) + far * heading
        elif targeted and isinstance(task, Classification):
            classes = task.vector(outputs).shape[1]
            target = (labels + self.rng.integers(1, classes, self.size)) % classes
        return task.goal(outputs, labels, target), overturning(task, outputs)
