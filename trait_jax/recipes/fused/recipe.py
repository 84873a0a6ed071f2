"""Chains the fused recipe's stages."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax

from trait_jax.arrays import PyTree, numpy_rng
from trait_jax.history import History
from trait_jax.padding import find_padding
from trait_jax.recipes.fused.channels import SHARES, TABLE_SHARES, Fusion, fuse
from trait_jax.recipes.fused.choice import choose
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
    transfer,
)
from trait_jax.recipes.fused.vocabulary import fit_vocabulary
from trait_jax.recipes.protocol import Reading

_GRADIENTS: dict[Signal, tuple[int, int]] = {alignment: (2, 5), transfer: (1, 7)}
"""The signals that cost passes of their own: how many, and the least budget that buys them."""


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

    def fit(self, history: History, benign: PyTree, key: jax.Array) -> tuple[History, FusedScorer]:
        rehearsal_key, fusion_key = jax.random.split(key)
        history, panel, harmless, probes = self.rehearse(history, benign, rehearsal_key)
        tools = panel.kit.instruments
        shares = TABLE_SHARES if tools is not None and tools.colours is None else SHARES
        fusion = fuse(harmless, probes, self.wiring(panel), fusion_key, shares)
        return history, FusedScorer(panel, fusion)

    def rehearse(self, history: History, benign: PyTree, key: jax.Array) -> Rehearsal:
        """The costly part of `fit`. Many sets of channels can be fused from one rehearsal."""
        rng = numpy_rng(key)
        # A gradient is bought once the budget has room for enough checkpoints beside it.
        bought = {s: cost for s, (cost, least) in _GRADIENTS.items() if self.budget >= least}
        signals = [s for s in self._all_signals if s in bought or s not in _GRADIENTS]
        spare = self.budget - 1 - sum(bought.get(signal, 0) for signal in signals)
        kept = choose(history, benign, int(min(spare, len(history))), rng)
        history, padding = (
            history.keep(kept, self.compression),
            find_padding(benign, history.target),
        )
        instruments = fit_instruments(history, benign, padding, self.cleaner, rng)
        vocabulary = None
        if instruments is None and alignment in bought:
            vocabulary = fit_vocabulary(history, benign, padding, rng)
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
