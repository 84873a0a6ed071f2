"""What a task and an attacker's goal must offer."""

from typing import Protocol, runtime_checkable

from jaxtyping import Array, Bool, Float

from trait_jax.arrays import PyTree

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
