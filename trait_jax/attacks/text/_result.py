"""What the text attacks share: the model as a judge, and the outcome."""

from dataclasses import dataclass

import jax
import numpy as np
from jax.typing import ArrayLike

from trait_jax.arrays import PyTree, in_batches
from trait_jax.attacks._run import AttackResult
from trait_jax.compiling import jit
from trait_jax.models import Model, as_pytree_function
from trait_jax.tasks import Classification, Task, as_task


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
        outputs = in_batches(lambda rows: _forward(self.model, rows), x, size=32, fill=True)
        self.task.validate(outputs)
        return ~np.asarray(self.task.correct(outputs, y))

    def __call__(self, x: PyTree, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-odds of each label, and whether the model is fooled."""
        outputs = in_batches(lambda rows: _forward(self.model, rows), x, size=32, fill=True)
        logits = np.array(jax.device_get(outputs), float).reshape(len(y), -1)
        logits = np.pad(logits, ((0, 0), (int(logits.shape[1] == 1), 0)), constant_values=0)
        own, fooled = logits[np.arange(len(y)), y], logits.argmax(axis=1) != y
        logits[np.arange(len(y)), y] = -np.inf
        return own - np.logaddexp.reduce(logits, axis=1), fooled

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


@jit
def _forward(model: Model, x: PyTree) -> PyTree:
    return model(x)
