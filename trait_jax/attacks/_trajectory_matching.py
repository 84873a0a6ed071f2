"""The adaptive attack of the TRAIT paper, section 7."""

from dataclasses import dataclass
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from trait_jax.arrays import PyTree, take
from trait_jax.attacks._gradient import pgd
from trait_jax.attacks._guarded import Guarded, Watched
from trait_jax.attacks._run import AttackResult, Options
from trait_jax.history import History
from trait_jax.imprints import imprint
from trait_jax.tasks import as_objective


@dataclass(frozen=True)
class _TrajectoryDistance:
    """Equation 3, less the threshold."""

    least: float
    most: float
    threshold: float

    def __call__(self, trajectory: jax.Array, clean: jax.Array) -> jax.Array:
        distance = jnp.square(trajectory - clean).sum(axis=1)
        return (distance - self.least) / (self.most - self.least) - self.threshold


def _watch(history: History, x: jax.Array) -> Watched:
    outputs = history.outputs(x)
    return Watched(take(outputs, np.s_[:, history.position]), imprint(history, outputs)[..., 0])


def trajectory_matching(
    history: History,
    x: PyTree,
    y: ArrayLike,
    eps: float,
    *,
    weight: float = 1.0,
    threshold: float = 1.0,
    distance_range: tuple[float, float] | None = None,
    steps: int = 40,
    **options: Unpack[Options],
) -> AttackResult:
    """Fool the target while keeping the clean input's loss trajectory (equations 1 to 3).

    Success means fooled, at a normalised trajectory distance under `threshold`.

    Args:
        weight: The paper's lambda.
        distance_range: The two normalisers of equation 3. They are fixed beforehand, so that no
            input's result depends on its batch. By default 0, and the distance at which every
            checkpoint's loss is off by 2.
        steps: 1 is the paper's one-step form. It starts at random, as they all do, since the
            distance has no gradient at the clean input.
    """
    least, most = distance_range or (0.0, 4.0 * (len(history) - 1))
    if not least < most:
        raise ValueError(f"distance_range must rise, got {distance_range}.")
    distance = _TrajectoryDistance(least, most, threshold)
    options["task"] = Guarded(as_objective(options.get("task", history.task)), distance, weight)
    watch = jax.tree_util.Partial(_watch, history.keep() if history.shelf else history)
    return pgd(watch, x, y, eps, steps=steps, step_size=eps if steps == 1 else None, **options)
