"""Chains the fused recipe's stages."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax

from trait_jax.arrays import PyTree, numpy_rng
from trait_jax.history import History
from trait_jax.padding import Padding
from trait_jax.recipes.fused.channels import SHARES, TABLE_SHARES, Fusion, fuse
from trait_jax.recipes.fused.choice import FAR, NEAR, USEFUL, choose
from trait_jax.recipes.fused.evidence import Kit
from trait_jax.recipes.fused.instruments import Cleaner, fit_instruments
from trait_jax.recipes.fused.panel import Panel
from trait_jax.recipes.fused.rehearsal import Rehearsal, rehearse
from trait_jax.recipes.fused.signals import (
    CONTEXT_SIGNALS,
    HISTORY_SIGNALS,
    SIGNALS,
    Signal,
    alignment,
    margin,
    rarity,
    transfer,
)
from trait_jax.recipes.fused.vocabulary import fit_vocabulary
from trait_jax.recipes.protocol import Reading

_GRADIENTS: dict[tuple[Signal, ...], tuple[int, int]] = {
    (alignment, rarity): (2, 5),
    (transfer,): (1, 7),
}
"""The signals that share a gradient: its cost in passes, and the least budget that buys it."""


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
        budget: The forward passes of the model that a verdict may cost, from 2. A gradient counts
            as two. Under 8 the gradients go first, and faint and adaptive attacks gain.
        compression: Of the other checkpoints; see `History.keep`.
    """

    signals: Sequence[Signal] = SIGNALS
    history_signals: Sequence[Signal] = HISTORY_SIGNALS
    context_signals: Sequence[Signal] = CONTEXT_SIGNALS
    cleaner: Cleaner | None = None
    budget: float = 8
    compression: str | None = "difference"

    def __post_init__(self) -> None:
        names = [getattr(signal, "__name__", "") for signal in self._all_signals]
        if len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
            raise ValueError(f"Each signal must be a function with a name of its own, got {names}.")
        if not (self.signals or self.history_signals):
            raise ValueError("The recipe needs at least one signal that has a direction.")
        if not self.budget >= 2:
            raise ValueError(
                f"budget must be at least 2, for the target and one checkpoint; got {self.budget}."
            )

    @property
    def _all_signals(self) -> tuple[Signal, ...]:
        return (*self.signals, *self.history_signals, *self.context_signals)

    def fit(
        self, history: History, benign: PyTree, key: jax.Array, padding: Padding | None
    ) -> tuple[History, FusedScorer]:
        rehearsal_key, fusion_key = jax.random.split(key)
        history, panel, harmless, probes = self.rehearse(history, benign, rehearsal_key, padding)
        tools = panel.kit.instruments
        shares = TABLE_SHARES if tools is None or tools.is_table else SHARES
        fusion = fuse(harmless, probes, self.wiring(panel), fusion_key, shares)
        return history, FusedScorer(panel, fusion)

    def rehearse(
        self, history: History, benign: PyTree, key: jax.Array, padding: Padding | None
    ) -> Rehearsal:
        """The costly part of `fit`. Many sets of channels can be fused from one rehearsal."""
        rng = numpy_rng(key)
        signals, spare = list(self._all_signals), self.budget - 1
        # A gradient is bought once the budget has room for enough checkpoints beside it.
        for readers, (cost, least) in _GRADIENTS.items():
            if self.budget < least:
                signals = [signal for signal in signals if signal not in readers]
            spare -= cost * any(signal in readers for signal in signals)
        others, start = int(min(spare, len(history) - 1)), rng.uniform(0.1, 0.6)
        instruments = fit_instruments(history, benign, padding, others, self.cleaner, rng)
        if instruments is None:
            vocabulary = fit_vocabulary(history, benign, padding, others, rng)
            band = FAR if vocabulary else USEFUL
        else:
            vocabulary, band = None, NEAR if instruments.is_waveform else USEFUL
        history = history.keep(choose(history, benign, others, band, start), self.compression)
        return rehearse(history, Kit(instruments, vocabulary, None, padding), signals, benign, rng)

    def wiring(self, panel: Panel) -> dict[str, list[str]]:
        """The names of the signals that each channel reads."""
        read_by = {
            "rehearsed": self._all_signals,
            "one-class": (*self.signals, *self.history_signals),
            # The newest checkpoint's gradient is so near the target's that it is no secret.
            "history": [signal for signal in self.history_signals if signal is not transfer],
            "boundary": (margin,),
        }
        return {c: [s.__name__ for s in read if s in panel.signals] for c, read in read_by.items()}
