"""The signals, with everything that was fitted for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import PyTree, flat, in_batches, take
from trait_jax.history import History
from trait_jax.recipes.fused.evidence import Evidence, NeedsContinuousInputs
from trait_jax.recipes.fused.instruments import Instruments
from trait_jax.recipes.fused.signals import Signal


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Panel:
    instruments: Instruments | None
    forecast: jax.Array
    signals: tuple[Signal, ...] = field(metadata={"static": True})

    @classmethod
    def fit(
        cls,
        history: History,
        instruments: Instruments | None,
        signals: Sequence[Signal],
        benign: PyTree,
    ) -> "Panel":
        """Regress the target's outputs on the checkpoints', and keep the signals that apply."""
        predictors, outputs = in_batches(
            lambda x: _regression_rows(history, instruments, x), benign
        )
        design = np.asarray(predictors, float).reshape(outputs.size, -1)
        design = np.column_stack([design, np.ones(len(design))])
        forecast = jnp.asarray(
            np.linalg.lstsq(design, np.ravel(outputs), rcond=1e-6)[0], jnp.float32
        )

        def applies(signal: Signal) -> bool:
            if instruments is None:
                try:
                    jax.eval_shape(
                        cls(None, forecast, (signal,)).read, history, take(benign, np.s_[:2])
                    )
                except NeedsContinuousInputs:
                    return False
            return True

        return cls(instruments, forecast, tuple(filter(applies, signals)))

    @jax.jit
    def read(self, history: History, inputs: PyTree) -> tuple[PyTree, dict[str, jax.Array]]:
        """The target's outputs, and each signal's values as `(batch, column)`."""
        evidence = Evidence(history, self.instruments, self.forecast, inputs)
        rows = len(jax.tree.leaves(inputs)[0])
        values = {}
        for signal in self.signals:
            value = jnp.asarray(signal(evidence), jnp.float32)
            if value.shape[:1] != (rows,):
                raise ValueError(
                    f"The signal {signal.__name__} must give a row per input, not {value.shape}."
                )
            values[signal.__name__] = flat(value)
        return evidence.outputs, values


@jax.jit
def _regression_rows(
    history: History, instruments: Instruments | None, x: PyTree
) -> tuple[jax.Array, jax.Array]:
    evidence = Evidence(history, instruments, None, x)
    return evidence.predictors, history.task.vector(evidence.outputs)
