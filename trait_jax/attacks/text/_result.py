"""What the text attacks share: the model as a judge, and the outcome."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jax.typing import ArrayLike

from trait_jax.arrays import PyTree, in_batches
from trait_jax.attacks._run import AttackResult
from trait_jax.models import Model, as_pytree_function, forward
from trait_jax.tasks import Classification, Goal, Task, as_task


@dataclass(frozen=True, eq=False)
class TextResult(AttackResult):
    """`distance` is the share of words, or of tokens, that were changed or added.

    Attributes:
        texts: The sentences, from the attacks that rewrite those.
    """

    texts: list[str] | None = None


class Judge:
    def __init__(self, model: Model, task: str | Task) -> None:
        self.model, self.task = as_pytree_function(model), as_task(task)
        if not isinstance(self.task, Classification):
            raise ValueError(f"The text attacks need a classifier, not {self.task}.")

    def skipped(self, x: PyTree, y: ArrayLike) -> np.ndarray:
        outputs = in_batches(partial(forward, self.model), x, size=32, fill=True)
        self.task.validate(outputs)
        return ~np.asarray(self.task.correct(outputs, y))

    def __call__(self, x: PyTree, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-odds of each label, and whether the model is fooled."""

        def judged(x: PyTree, y: jax.Array) -> tuple[jax.Array, jax.Array]:
            outputs = forward(self.model, x)
            return _standing(self.task.goal(outputs, y, None), outputs)

        return jax.device_get(in_batches(judged, x, y, size=32, fill=True))

    def result(
        self,
        x: PyTree,
        y: np.ndarray,
        changed: np.ndarray,
        skipped: np.ndarray,
        texts: list[str] | None = None,
    ) -> TextResult:
        x, success, changed, skipped = jax.device_put(
            (x, self(x, y)[1] & ~skipped, changed.astype(np.float32), skipped)
        )
        return TextResult(x, success, changed, skipped, texts)  # type: ignore[arg-type]


@jax.jit
def _standing(goal: Goal, outputs: PyTree) -> tuple[jax.Array, jax.Array]:
    return goal.loss(outputs), goal.margins(outputs).min(axis=1) < 0
