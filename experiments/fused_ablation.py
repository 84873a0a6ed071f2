"""What each signal, channel and family of probes adds to the fused recipe, at 1% FRR.

The variants share one rehearsal, drawn apart from the reported detector's, and each is fused and
calibrated afresh.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

import trait_jax as tj
from experiments.attack_rows import Row
from experiments.cache import SCORING_CODE, cached, fingerprint
from experiments.command import Common, say
from experiments.histories import target_only
from trait_jax import calibration
from trait_jax.arrays import in_batches
from trait_jax.evaluation.metrics import Rate
from trait_jax.recipes.fused.channels import fuse
from trait_jax.recipes.fused.signals import HISTORY_SIGNALS

Wiring = dict[str, list[str]]


def _variants(wiring: Wiring) -> Iterator[tuple[str, Wiring]]:
    def without(*signals: str) -> Wiring:
        return {c: [name for name in names if name not in signals] for c, names in wiring.items()}

    yield "everything", wiring
    for channel in filter(wiring.get, wiring):
        yield f"only the {channel} channel", {channel: wiring[channel]}
    for channel in wiring:
        yield f"without the {channel} channel", wiring | {channel: []}
    for signal in wiring["rehearsed"]:
        yield f"without `{signal}`", without(signal)
    yield "no history at all", without(*(signal.__name__ for signal in HISTORY_SIGNALS))


def _trial(
    history: tj.History, benign: np.ndarray, inputs: np.ndarray, seed: int
) -> tuple[Wiring, Callable[[Wiring, str | None], np.ndarray]]:
    """The full wiring, and a function from a wiring and a family left out to the rejections."""
    key = jax.random.key(seed + 1)
    to_fit, to_calibrate = calibration.split(benign, np.random.default_rng(seed), len(benign))
    recipe = tj.FusedRecipe()
    kept, panel, harmless, probes = recipe.rehearse(history, benign[to_fit], key, None)
    everything = np.concatenate([benign[to_calibrate], inputs])
    values = in_batches(lambda x: panel.read(kept, x)[1], everything)

    def rejections(wiring: Wiring, left_out: str | None) -> np.ndarray:
        rehearsed = {family: samples for family, samples in probes.items() if family != left_out}
        scores = fuse(harmless, rehearsed, wiring, key)(values)[0]
        threshold = calibration.threshold(scores[: len(to_calibrate)], 0.01)
        return np.asarray(scores[len(to_calibrate) :] > threshold)

    return recipe.wiring(panel), rejections


def ablate(
    history: tj.History,
    benign: np.ndarray,
    sets: dict[str, np.ndarray],
    rows: list[Row],
    settings: Common,
) -> dict[str, Any]:
    """What each variant rejects of each set, and what a fit without a family does of its rows."""
    inputs = np.concatenate(list(sets.values()))
    families = sorted({row.family for row in rows if row.family})

    def compute() -> np.ndarray:
        say("Ablating the fused recipe")
        wiring, rejections = _trial(history, benign, inputs, settings.seed)
        plan: list[tuple[str, Wiring, str | None]] = [(*pair, None) for pair in _variants(wiring)]
        plan += [(family, wiring, family) for family in families]
        flags = {name: rejections(*how) for name, *how in tqdm(plan, "Variants")}

        # The secret views might do the history's work on their own.
        _, rejections = _trial(target_only(history), benign, inputs, settings.seed)
        flags["the target in place of each checkpoint"] = rejections(wiring, None)
        return np.rec.fromarrays(list(flags.values()), dtype=[(name, bool) for name in flags])

    depends_on = (
        SCORING_CODE,
        sys.modules[__name__],
        fingerprint(history),
        benign,
        inputs,
        families,
        settings.seed,
    )
    flags = cached(settings.work / "cache", depends_on, compute)
    parts = dict(
        zip(sets, np.split(flags, np.cumsum([len(x) for x in sets.values()])[:-1]), strict=True)
    )
    variants = [name for name in flags.dtype.names or () if name not in families]
    return {
        "ablation": {v: {name: Rate.of(part[v]) for name, part in parts.items()} for v in variants},
        "left_out": {
            row.name: {"family": row.family, "rejected": Rate.of(parts[row.name][row.family])}
            for row in rows
            if row.family and row.group == "paper"
        },
    }
