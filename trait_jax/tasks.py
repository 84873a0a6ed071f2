"""What a model's outputs mean: the synthetic loss, the margin, and what counts as fooled."""

from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from trait_jax.arrays import PyTree, check, flat

FAR = 1e30
"""The margin to a boundary that does not exist. Finite, so that gradients stay so."""


class Goal(Protocol):
    """What an attacker wants of each input's outputs. A pytree whose leaves are batches."""

    def margins(self, outputs: PyTree) -> Float[Array, "batch boundary"]:
        """The room left to each boundary. The model is fooled once any is negative."""

    def loss(self, outputs: PyTree) -> Float[Array, " batch"]:
        """What a gradient attack lowers."""


@runtime_checkable
class Objective(Protocol):
    """The part of a task that an attack needs."""

    def validate(self, outputs: PyTree) -> None:
        """Raise `ValueError` unless `outputs` are a batch of this kind."""

    def correct(self, outputs: PyTree, y: PyTree) -> Bool[Array, " batch"]:
        """Whether the model gets each input right."""

    def goal(self, outputs: PyTree, y: PyTree, target: PyTree | None) -> Goal:
        """The goal of leaving `y`, or of reaching `target`, from the clean `outputs`."""


@runtime_checkable
class Task(Objective, Protocol):
    """A kind of model output. Implementations are hashable; a frozen dataclass will do."""

    def loss(self, outputs: PyTree, reference: PyTree) -> Float[Array, " batch"]:
        """The synthetic loss of `outputs`, with `reference` standing in for the truth."""

    def vector(self, outputs: PyTree) -> Float[Array, "batch output"]:
        """The outputs as one vector per input, without any offset that has no meaning."""

    def labels(self, outputs: PyTree) -> PyTree:
        """The answer that the outputs give."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _ClassGoal:
    label: jax.Array
    task: "Classification" = field(metadata={"static": True})
    targeted: bool = field(metadata={"static": True})

    def _leads(self, outputs: jax.Array) -> jax.Array:
        logits = self.task.logits(outputs)
        own = jnp.arange(logits.shape[1]) == self.label[:, None]
        return jnp.where(own, FAR, jnp.where(own, logits, 0).sum(axis=1, keepdims=True) - logits)

    def margins(self, outputs: jax.Array) -> jax.Array:
        leads = self._leads(outputs)
        return -leads.min(axis=1, keepdims=True) if self.targeted else leads

    def loss(self, outputs: jax.Array) -> jax.Array:
        # The label's log-odds: the gradient points where the cross-entropy's does, but it does
        # not underflow on a confident model.
        log_odds = -jax.nn.logsumexp(-self._leads(outputs), axis=1)
        return -log_odds if self.targeted else log_odds


@dataclass(frozen=True)
class Classification:
    """Outputs are logits, or log-probabilities, of shape `(batch, classes)`."""

    def logits(self, outputs: jax.Array) -> jax.Array:
        return outputs.astype(jnp.promote_types(outputs.dtype, jnp.float32))

    def validate(self, outputs: PyTree) -> None:
        shape: tuple[int, ...] = getattr(outputs, "shape", ())
        if len(shape) != 2 or shape[1] < 2:
            raise ValueError(
                "Classification needs logits of shape (batch, classes), got "
                f"{jax.tree.map(np.shape, outputs)}. Pass task='binary' or task='regression' "
                "for other outputs."
            )
        check(_refuse_softmax, outputs)

    def loss(self, outputs: jax.Array, reference: jax.Array) -> jax.Array:
        soft_label = jax.nn.softmax(self.logits(reference))
        return -(soft_label * jax.nn.log_softmax(self.logits(outputs))).sum(axis=-1)

    def vector(self, outputs: jax.Array) -> jax.Array:
        logits = self.logits(outputs)
        return logits - logits.mean(axis=-1, keepdims=True)

    def labels(self, outputs: jax.Array) -> jax.Array:
        return self.logits(outputs).argmax(axis=-1)

    def correct(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        return self.labels(outputs) == self._as_labels(y, outputs)

    def goal(self, outputs: jax.Array, y: jax.Array, target: jax.Array | None) -> Goal:
        label = self._as_labels(y if target is None else target, outputs)
        return _ClassGoal(label, self, targeted=target is not None)

    def _as_labels(self, y: jax.Array, outputs: jax.Array) -> jax.Array:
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

    def logits(self, outputs: jax.Array) -> jax.Array:
        logit = super().logits(outputs).reshape(len(outputs))
        return jnp.stack([jnp.zeros_like(logit), logit], axis=-1)

    def validate(self, outputs: PyTree) -> None:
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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _ValueGoal:
    clean: jax.Array
    anchor: jax.Array
    tolerance: float = field(metadata={"static": True})
    targeted: bool = field(metadata={"static": True})

    def margins(self, outputs: jax.Array) -> jax.Array:
        if self.targeted:
            before, after = (
                jnp.abs(v - self.anchor).max(axis=1) for v in (self.clean, flat(outputs))
            )
            return (after - jnp.maximum(before - self.tolerance, self.tolerance))[:, None]
        moved = flat(outputs) - self.clean
        return self.tolerance + jnp.concatenate([-moved, moved], axis=1)

    def loss(self, outputs: jax.Array) -> jax.Array:
        error = flat(outputs) - self.anchor
        # An exact prediction has no gradient of its own, so push it upwards.
        distance = jnp.linalg.norm(jnp.where(error == 0, error + 1e-6, error), axis=1)
        return distance if self.targeted else -distance


@dataclass(frozen=True)
class Regression:
    """Outputs are real values, of any shape.

    An attack succeeds when it moves an output by more than `tolerance` from the clean prediction.
    A targeted one must get that much nearer to its target, or come within `tolerance` of it.
    """

    tolerance: float = 0.0

    def validate(self, outputs: PyTree) -> None:
        if not getattr(outputs, "shape", ()):
            raise ValueError(
                "Regression needs one array of outputs with a batch axis, got "
                f"{jax.tree.map(np.shape, outputs)}."
            )

    def loss(self, outputs: jax.Array, reference: jax.Array) -> jax.Array:
        return jnp.square(self.vector(outputs) - self.vector(reference)).mean(axis=1)

    def vector(self, outputs: jax.Array) -> jax.Array:
        return flat(outputs).astype(jnp.promote_types(outputs.dtype, jnp.float32))

    def labels(self, outputs: jax.Array) -> jax.Array:
        return outputs

    def correct(self, outputs: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.ones(len(self._as_values(y, outputs)), bool)

    def goal(self, outputs: jax.Array, y: jax.Array, target: jax.Array | None) -> Goal:
        anchor = self._as_values(y if target is None else target, outputs)
        return _ValueGoal(self.vector(outputs), anchor, self.tolerance, target is not None)

    def _as_values(self, y: jax.Array, outputs: jax.Array) -> jax.Array:
        y = jnp.asarray(y)
        if y.shape[:1] != outputs.shape[:1] or y.size != outputs.size:
            raise ValueError(f"Targets of shape {y.shape} do not fit outputs of {outputs.shape}.")
        return self.vector(y)


TASKS: dict[str, Task] = {
    "classification": Classification(),
    "binary": Binary(),
    "regression": Regression(),
}


def as_task(task: str | Task) -> Task:
    if isinstance(task, str):
        if task not in TASKS:
            raise ValueError(f"Unknown task {task!r}. Choose from {list(TASKS)}, or pass a Task.")
        return TASKS[task]
    if not isinstance(task, Task):
        raise TypeError(f"A task is a name or an object with the methods of Task, got {task!r}.")
    return task


def as_objective(task: str | Objective) -> Objective:
    return task if isinstance(task, Objective) else as_task(task)
