"""Tasks whose outputs are logits."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import PyTree, check
from trait_jax.models import by_path
from trait_jax.tasks.protocol import FAR, Goal


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _ClassGoal:
    label: jax.Array
    task: "Classification" = field(metadata={"static": True})
    targeted: bool = field(metadata={"static": True})

    def _leads(self, outputs: PyTree) -> jax.Array:
        logits = self.task.logits(outputs)
        own = jnp.arange(logits.shape[1]) == self.label[:, None]
        return jnp.where(own, FAR, jnp.where(own, logits, 0).sum(axis=1, keepdims=True) - logits)

    def margins(self, outputs: PyTree) -> jax.Array:
        leads = self._leads(outputs)
        return -leads.min(axis=1, keepdims=True) if self.targeted else leads

    def loss(self, outputs: PyTree) -> jax.Array:
        # The label's log-odds: the gradient points where the cross-entropy's does, but it does
        # not underflow on a confident model.
        log_odds = -jax.nn.logsumexp(-self._leads(outputs), axis=1)
        return -log_odds if self.targeted else log_odds


@dataclass(frozen=True)
class Classification:
    """Outputs are logits, or log-probabilities, of shape `(batch, classes)`.

    In a pytree of outputs, they are the only array or the one named `logits`.
    """

    def logits(self, outputs: PyTree) -> jax.Array:
        logits = _unwrapped(outputs)
        return logits.astype(jnp.promote_types(logits.dtype, jnp.float32))

    def validate(self, outputs: PyTree) -> None:
        outputs = _unwrapped(outputs)
        shape: tuple[int, ...] = getattr(outputs, "shape", ())
        if len(shape) != 2 or shape[1] < 2:
            raise ValueError(
                "Classification needs logits of shape (batch, classes), got "
                f"{jax.tree.map(np.shape, outputs)}. Pass task='binary' or task='regression' "
                "for other outputs. Among several arrays, name them `logits`."
            )
        check(_refuse_softmax, outputs)

    def loss(self, outputs: PyTree, reference: PyTree) -> jax.Array:
        soft_label = jax.nn.softmax(self.logits(reference))
        return -(soft_label * jax.nn.log_softmax(self.logits(outputs))).sum(axis=-1)

    def vector(self, outputs: PyTree) -> jax.Array:
        logits = self.logits(outputs)
        return logits - logits.mean(axis=-1, keepdims=True)

    def labels(self, outputs: PyTree) -> jax.Array:
        return self.logits(outputs).argmax(axis=-1)

    def correct(self, outputs: PyTree, y: jax.Array) -> jax.Array:
        return self.labels(outputs) == self._as_labels(y, outputs)

    def goal(self, outputs: PyTree, y: jax.Array, target: jax.Array | None) -> Goal:
        label = self._as_labels(y if target is None else target, outputs)
        return _ClassGoal(label, self, targeted=target is not None)

    def overturning(self, outputs: PyTree) -> Goal:
        """`goal` for the outputs' own labels, without the check that would call back to Python."""
        return _ClassGoal(self.labels(outputs), self, targeted=False)

    def _as_labels(self, y: jax.Array, outputs: PyTree) -> jax.Array:
        rows, classes = self.logits(outputs).shape
        y = jnp.asarray(y)
        if y.shape not in ((rows,), (rows, 1)):
            raise ValueError(f"Expected one class index per input, shape ({rows},), got {y.shape}.")

        def in_range(y: jax.Array) -> None:
            if not np.isin(y, np.arange(classes)).all():
                raise ValueError(
                    f"Labels must be whole numbers in 0..{classes - 1}, got {y.min()}..{y.max()}."
                )

        check(in_range, y)
        return y.reshape(rows).astype(jnp.int32)


def _unwrapped(outputs: PyTree) -> PyTree:
    """The logits, or else the outputs as they are, which `validate` then refuses."""
    named = by_path(outputs)
    return next(iter(named.values())) if len(named) == 1 else named.get("logits", outputs)


def _refuse_softmax(outputs: jax.Array) -> None:
    rows = np.asarray(outputs, np.float64)
    rows = rows[np.isfinite(rows).all(axis=1)]
    rounding = 1e-5 if outputs.dtype.itemsize > 2 else 2e-2
    if rows.size and rows.min() >= 0 and np.abs(rows.sum(axis=1) - 1).max() < rounding:
        raise ValueError(
            "The model returns probabilities, so it seems to end in a softmax. "
            "Return the logits, or the log-softmax, instead."
        )


@dataclass(frozen=True)
class Binary(Classification):
    """Outputs are one logit per input, of shape `(batch,)` or `(batch, 1)`."""

    def logits(self, outputs: PyTree) -> jax.Array:
        logit = super().logits(outputs).ravel()
        return jnp.stack([jnp.zeros_like(logit), logit], axis=-1)

    def validate(self, outputs: PyTree) -> None:
        outputs = _unwrapped(outputs)
        shape = getattr(outputs, "shape", ())
        if not shape or shape[1:] not in ((), (1,)):
            raise ValueError(
                f"A binary task needs one logit per input, got {jax.tree.map(np.shape, outputs)}."
            )
        check(_refuse_sigmoid, outputs)


def _refuse_sigmoid(outputs: jax.Array) -> None:
    # A few logits can lie in 0..1 by chance.
    if len(outputs) >= 32 and outputs.min() >= 0 and outputs.max() <= 1:
        raise ValueError(
            "Every output is in 0..1, so the model seems to end in a sigmoid. "
            "Return the logit instead."
        )
