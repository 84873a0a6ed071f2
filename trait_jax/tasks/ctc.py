"""The task whose outputs spell a sequence: connectionist temporal classification."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from trait_jax.arrays import PyTree, check
from trait_jax.padding import as_mask
from trait_jax.tasks.protocol import Goal


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _SpellingGoal:
    symbols: jax.Array
    task: "CTC" = field(metadata={"static": True})
    targeted: bool = field(metadata={"static": True})

    def margins(self, outputs: PyTree) -> jax.Array:
        # The decoding settles which side an input is on, and the likelihood how far.
        unmet = self.task.spells(outputs, self.symbols) != self.targeted
        side = jnp.where(unmet, 1, -1)
        return (side * (jax.nn.softplus(side * self.loss(outputs)) + 1e-2))[:, None]

    def loss(self, outputs: PyTree) -> jax.Array:
        surprise = self.task.surprise(outputs, self.symbols)
        # Float noise hides any doubt under 1e-5, so the least sure frame stands in for it there.
        logits, real = self.task.frames(outputs)
        best = jax.lax.top_k(logits, 2)[0]
        doubt = jnp.where(real, jnp.exp(best[..., 1] - best[..., 0]), 0).max(axis=1)
        surprise = jnp.maximum(surprise, 0) + 1e-5 * doubt + 1e-20
        log_odds = -surprise - jnp.log(-jnp.expm1(-surprise))
        return -log_odds if self.targeted else log_odds


@dataclass(frozen=True)
class CTC:
    """Outputs are logits of shape `(batch, frame, symbol)`, alone or with each row's length.

    The length is a number of frames, or a mask that is true on the real ones. Labels are
    `(batch, place)`, padded with the blank or with -1. An attack succeeds when the greedy decoding
    changes, or spells its target.
    """

    blank: int = 0

    def frames(
        self, outputs: PyTree
    ) -> tuple[Float[Array, "batch frame symbol"], Bool[Array, "batch frame"]]:
        logits, *rest = sorted(jax.tree.leaves(outputs), key=lambda leaf: -leaf.ndim)
        real = as_mask(rest[0], logits.shape[1]) if rest else jnp.ones(logits.shape[:2], bool)
        return logits.astype(jnp.promote_types(logits.dtype, jnp.float32)), jnp.asarray(real)

    def validate(self, outputs: PyTree) -> None:
        logits, *rest = sorted(map(np.shape, jax.tree.leaves(outputs)), key=len, reverse=True)
        if len(logits) != 3 or rest not in ([], [logits[:1]], [logits[:2]]):
            raise ValueError(
                "CTC needs logits of shape (batch, frame, symbol), alone or with lengths or a "
                f"mask; got {jax.tree.map(np.shape, outputs)}."
            )
        if not 0 <= self.blank < logits[2]:
            raise ValueError(f"blank={self.blank} is none of the {logits[2]} symbols.")
        check(_refuse_paddings, self.frames(outputs)[1])

    def surprise(self, outputs: PyTree, symbols: Int[Array, "batch place"]) -> jax.Array:
        """The CTC loss of these symbols, which are padded with -1."""
        logits, real = self.frames(outputs)
        return optax.ctc_loss(
            logits, ~real * 1.0, jnp.maximum(symbols, 0), (symbols < 0) * 1.0, blank_id=self.blank
        )

    def loss(self, outputs: PyTree, reference: PyTree) -> jax.Array:
        return jnp.maximum(self.surprise(outputs, self.labels(reference)), 0)

    def vector(self, outputs: PyTree) -> jax.Array:
        """Each symbol's mean and highest centred logit, which do not depend on the padding."""
        logits, real = self.frames(outputs)
        centred, real = logits - logits.mean(axis=-1, keepdims=True), real[..., None]
        mean = jnp.where(real, centred, 0).sum(axis=1) / jnp.maximum(real.sum(axis=1), 1)
        return jnp.concatenate([mean, jnp.where(real, centred, mean[:, None]).max(axis=1)], axis=1)

    def labels(self, outputs: PyTree) -> Int[Array, "batch frame"]:
        """The greedy decoding, padded with -1."""
        logits, real = self.frames(outputs)
        path = jnp.where(real, logits.argmax(axis=-1), self.blank)
        before = jnp.pad(path[:, :-1], ((0, 0), (1, 0)), constant_values=self.blank)
        return _packed(path, (path != self.blank) & (path != before))

    def spells(self, outputs: PyTree, symbols: jax.Array) -> Bool[Array, " batch"]:
        pair = self.labels(outputs), symbols
        width = max(part.shape[1] for part in pair)
        ours, theirs = (
            jnp.pad(part, ((0, 0), (0, width - part.shape[1])), constant_values=-1) for part in pair
        )
        return (ours == theirs).all(axis=1)

    def correct(self, outputs: PyTree, y: PyTree) -> jax.Array:
        return self.spells(outputs, self._as_symbols(y, outputs))

    def goal(self, outputs: PyTree, y: PyTree, target: PyTree | None) -> Goal:
        symbols = self._as_symbols(y if target is None else target, outputs)
        return _SpellingGoal(symbols, self, targeted=target is not None)

    def _as_symbols(self, y: PyTree, outputs: PyTree) -> jax.Array:
        """From padded labels, alone or with their lengths."""
        parts = jax.tree.leaves(y) if isinstance(y, tuple | Mapping) else [y]
        symbols, *lengths = sorted(map(jnp.asarray, parts), key=lambda part: -part.ndim)
        rows = len(self.frames(outputs)[0])
        if symbols.ndim != 2 or len(symbols) != rows or [n.ndim for n in lengths] not in ([], [1]):
            raise ValueError(f"Expected labels of shape ({rows}, places), got {symbols.shape}.")
        kept = (symbols >= 0) & (symbols != self.blank)
        if lengths:
            kept &= jnp.arange(symbols.shape[1]) < lengths[0][:, None]
        return _packed(symbols.astype(jnp.int32), kept)


def _packed(symbols: jax.Array, kept: jax.Array) -> jax.Array:
    order = jnp.argsort(~kept, axis=1, stable=True)
    return jnp.take_along_axis(jnp.where(kept, symbols, -1), order, axis=1)


def _refuse_paddings(real: jax.Array) -> None:
    if len(real) and not np.asarray(real)[:, 0].any():
        raise ValueError("The model's mask is false on every first frame. Make it true where real.")
