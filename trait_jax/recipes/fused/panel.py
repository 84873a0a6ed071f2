"""The signals, with everything that was fitted for them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import PyTree, count, flat, in_batches, joined, take
from trait_jax.compiling import jit
from trait_jax.history import History
from trait_jax.recipes.fused.evidence import Evidence, Kit, NotApplicable
from trait_jax.recipes.fused.forecast import Forecast, Observed
from trait_jax.recipes.fused.rehearsed import FOLDS
from trait_jax.recipes.fused.signals import Signal


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Panel:
    kit: Kit
    signals: tuple[Signal, ...] = field(metadata={"static": True})

    @classmethod
    def fit(
        cls,
        history: History,
        kit: Kit,
        signals: Sequence[Signal],
        samples: Iterable[tuple[PyTree, np.ndarray]],
    ) -> "Panel":
        """Fit the forecast on batches and their benign rows, and keep the signals that apply."""
        parts = []
        for inputs, origin in samples:
            parts.append((in_batches(partial(_observe, history, kit), inputs, origin), origin))
        kit = replace(kit, forecast=Forecast.fit(*joined(parts)))
        applicable = []

        def try_each(history: History, kit: Kit, inputs: PyTree) -> None:
            evidence = Evidence(history, kit, inputs)
            for signal in signals:
                with suppress(NotApplicable):
                    signal(evidence)
                    applicable.append(signal)

        jax.eval_shape(try_each, history, kit, take(inputs, np.s_[:2]))
        return cls(kit, tuple(applicable))

    @jit
    def read(
        self, history: History, inputs: PyTree, origin: jax.Array | None = None
    ) -> tuple[PyTree, dict[str, jax.Array]]:
        """The target's outputs, and each signal's values as `(batch, column)`.

        `origin` says which of the fit's benign inputs each of these was made from.
        """
        evidence = Evidence(history, self.kit, inputs, None if origin is None else origin % FOLDS)
        values = {}
        for signal in self.signals:
            value = jnp.asarray(signal(evidence), jnp.float32)
            if value.shape[:1] != (count(inputs),):
                raise ValueError(
                    f"The signal {signal.__name__} must give a row per input, not {value.shape}."
                )
            values[signal.__name__] = flat(value)
        return evidence.outputs, values


@jit
def _observe(history: History, kit: Kit, x: PyTree, origin: jax.Array) -> Observed:
    return Evidence(history, kit, x, origin % FOLDS).observed
