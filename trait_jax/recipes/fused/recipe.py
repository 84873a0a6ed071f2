"""Chains the fused recipe's stages."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from trait_jax.arrays import PyTree, count, numpy_rng, take
from trait_jax.history import History
from trait_jax.recipes.fused.channels import Fusion, fuse
from trait_jax.recipes.fused.instruments import Cleaner, fit_instruments
from trait_jax.recipes.fused.panel import Panel
from trait_jax.recipes.fused.rehearsal import Rehearsal, rehearse
from trait_jax.recipes.fused.signals import CONTEXT_SIGNALS, HISTORY_SIGNALS, SIGNALS, Signal
from trait_jax.recipes.protocol import Reading

_MOST_INPUTS = 4000


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class FusedScorer:
    panel: Panel
    fusion: Fusion

    def __call__(self, history: History, x: PyTree) -> Reading:
        prediction, values = self.panel.read(history, x)
        return Reading(prediction, *self.fusion(values))


@dataclass(frozen=True)
class FusedRecipe:
    """The default detector. It needs no labels and no attack samples.

    Attributes:
        signals: Read by the rehearsed and one-class channels. Higher is more suspicious.
        history_signals: Read by those two, and alone by the history's channel.
        context_signals: Without a direction, so read by the rehearsed channel only.
        cleaner: Your own `cleaner(x, sigma)`, in place of the mixture on patches.
        checkpoints: How many to keep beside the target. Each costs a verdict one forward pass.
    """

    signals: Sequence[Signal] = SIGNALS
    history_signals: Sequence[Signal] = HISTORY_SIGNALS
    context_signals: Sequence[Signal] = CONTEXT_SIGNALS
    cleaner: Cleaner | None = None
    checkpoints: int = 5

    def __post_init__(self) -> None:
        names = [getattr(signal, "__name__", "") for signal in self._all_signals]
        if len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
            raise ValueError(f"Each signal must be a function with a name of its own, got {names}.")
        if not (self.signals or self.history_signals) or self.checkpoints < 1:
            raise ValueError("The recipe needs at least one directed signal and one checkpoint.")

    @property
    def _all_signals(self) -> tuple[Signal, ...]:
        return (*self.signals, *self.history_signals, *self.context_signals)

    def fit(self, history: History, benign: PyTree, key: jax.Array) -> tuple[History, FusedScorer]:
        rehearsal_key, fusion_key = jax.random.split(key)
        history, panel, harmless, probes = self.rehearse(history, benign, rehearsal_key)
        return history, FusedScorer(panel, fuse(harmless, probes, self.wiring(panel), fusion_key))

    def rehearse(self, history: History, benign: PyTree, key: jax.Array) -> Rehearsal:
        """The costly part of `fit`. Many sets of channels can be fused from one rehearsal."""
        rng, others = numpy_rng(key), len(history) - 1
        benign = take(benign, rng.permutation(count(benign))[:_MOST_INPUTS])
        if others > self.checkpoints:
            # The first epochs know too little, and the last are nearly the target itself.
            spaced = np.linspace(0.14, 0.92, self.checkpoints) * (others - self.checkpoints)
            history = history.keep(list(spaced.round().astype(int) + np.arange(self.checkpoints)))
        instruments, benign = fit_instruments(history, benign, self.cleaner, rng)
        return rehearse(
            history, Panel.fit(history, instruments, self._all_signals, benign), benign, rng
        )

    def wiring(self, panel: Panel) -> dict[str, list[str]]:
        """The names of the signals that each channel reads."""
        read_by = {
            "rehearsed": self._all_signals,
            "one-class": (*self.signals, *self.history_signals),
            "history": self.history_signals,
        }
        return {c: [s.__name__ for s in read if s in panel.signals] for c, read in read_by.items()}
