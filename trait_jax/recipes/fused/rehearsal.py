"""Reads the signals on benign inputs, on harmless copies of them, and on attacks made from them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from trait_jax.arrays import PyTree, count, in_batches, joined, take
from trait_jax.history import History
from trait_jax.recipes.fused.channels import PROBE_WEIGHTS, Samples
from trait_jax.recipes.fused.evidence import Kit
from trait_jax.recipes.fused.panel import Panel
from trait_jax.recipes.fused.signals import Signal
from trait_jax.recipes.fused.stage import Stage


class Rehearsal(NamedTuple):
    history: History
    panel: Panel
    benign: dict[str, Samples]
    probes: dict[str, Samples]


def rehearse(
    history: History, kit: Kit, signals: Sequence[Signal], benign: PyTree, rng: np.random.Generator
) -> Rehearsal:
    stage = Stage(history, kit, benign, rng)
    panel = Panel.fit(history, kit, signals, stage.clean())

    def read(inputs: PyTree, rows: np.ndarray) -> PyTree:
        return jax.device_get(in_batches(partial(panel.read, history), inputs, rows))

    rows = np.arange(count(benign))
    values = read(benign, rows)[1]
    if broken := [name for name, value in values.items() if not np.isfinite(value).all()]:
        raise ValueError(f"The signals {broken} are NaN or infinite on some benign inputs.")
    parts = {"clean": [Samples(values, rows)]}
    for kind, inputs, rows, overturn in stage.acts():
        outputs, values = read(inputs, rows)
        keep = np.isfinite(np.concatenate(list(values.values()), axis=1)).all(axis=1)
        if overturn is not None:
            keep &= np.asarray(overturn.margins(outputs).min(axis=1) < 0)
        if keep.any():
            parts.setdefault(kind, []).append(Samples(take(values, keep), rows[keep]))

    harmless = {kind: joined(samples) for kind, samples in parts.items()}
    hostile = {kind: harmless.pop(kind) for kind in PROBE_WEIGHTS if kind in harmless}
    return Rehearsal(history, replace(panel, kit=panel.kit.pooled()), harmless, hostile)
