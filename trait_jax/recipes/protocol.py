"""What a recipe is: it fits on benign inputs and gives a scorer."""

from typing import NamedTuple, Protocol, runtime_checkable

import jax
from jaxtyping import Array, Float

from trait_jax.arrays import PyTree
from trait_jax.history import History
from trait_jax.padding import Padding


class Reading(NamedTuple):
    """The target's outputs, a score that is higher when more suspicious, and its named stages."""

    prediction: PyTree
    score: Float[Array, " batch"]
    features: dict[str, jax.Array]


class Scorer(Protocol):
    """A pytree that reads each input of a batch on its own, and can be jitted."""

    def __call__(self, history: History, x: PyTree) -> Reading: ...


@runtime_checkable
class Recipe(Protocol):
    def fit(
        self, history: History, benign: PyTree, key: jax.Array, padding: Padding | None
    ) -> tuple[History, Scorer]:
        """The checkpoints worth keeping, and the scorer that reads them.

        `padding` is None unless the inputs are of variable length.
        """
