"""What a model's outputs mean: the synthetic loss, the margin, and what counts as fooled."""

from trait_jax.arrays import PyTree
from trait_jax.tasks.classification import Binary, Classification
from trait_jax.tasks.ctc import CTC
from trait_jax.tasks.protocol import FAR, Goal, Objective, Task
from trait_jax.tasks.regression import Regression

__all__ = [
    "CTC",
    "FAR",
    "TASKS",
    "Binary",
    "Classification",
    "Goal",
    "Objective",
    "Regression",
    "Task",
    "as_objective",
    "as_task",
    "overturning",
]

TASKS: dict[str, Task] = {
    "classification": Classification(),
    "binary": Binary(),
    "regression": Regression(),
    "ctc": CTC(),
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


def overturning(task: Task, outputs: PyTree) -> Goal:
    """The goal of overturning the answer that these outputs give."""
    if isinstance(task, Classification):
        return task.overturning(outputs)
    return task.goal(outputs, task.labels(outputs), None)
