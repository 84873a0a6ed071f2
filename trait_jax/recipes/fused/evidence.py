"""What signals read: everything that is computed about a batch, each thing at most once."""

from functools import cache, cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from trait_jax.arrays import PyTree, take
from trait_jax.history import History
from trait_jax.models import Model
from trait_jax.recipes.fused.cleaner import NOISES
from trait_jax.recipes.fused.instruments import Instruments, with_leaf
from trait_jax.tasks import FAR, Classification, Goal


class NeedsContinuousInputs(ValueError):
    """A signal asked to clean or differentiate inputs that are discrete."""


class Twin(NamedTuple):
    """The outputs on a cleaned input, and there the direction that an attack would have taken."""

    outputs: PyTree
    gradient: jax.Array


class Evidence:
    """A signal's view of one batch. Nothing is computed until a signal asks for it.

    A `level` is `"fine"`, `"medium"` or `"coarse"`. Whatever needs one, and `x`, exists only
    where the inputs have a continuous array.

    Attributes:
        inputs: The batch, as the model takes it.
        history: The checkpoints that the fit kept.
    """

    def __init__(
        self,
        history: History,
        instruments: Instruments | None,
        forecast: jax.Array | None,
        inputs: PyTree,
    ) -> None:
        self.history, self.inputs = history, inputs
        self._instruments, self._forecast = instruments, forecast
        self._cleaned = cache(lambda level: self.instruments.clean(self.x, level))

    @property
    def instruments(self) -> Instruments:
        if self._instruments is None:
            raise NeedsContinuousInputs
        return self._instruments

    @cached_property
    def x(self) -> jax.Array:
        """The continuous array of the inputs."""
        return jax.tree.leaves(self.inputs)[self.instruments.leaf].astype(jnp.float32)

    @cached_property
    def outputs(self) -> PyTree:
        """The target's outputs."""
        return self.history.target(self.inputs)

    @cached_property
    def goal(self) -> Goal:
        """The goal of overturning the target's answer."""
        task = self.history.task
        return task.goal(self.outputs, task.labels(self.outputs), None)

    def support(self, outputs: PyTree) -> Float[Array, " batch"]:
        """How firmly other outputs back the target's answer; for a classifier, its log-odds."""
        return self.goal.loss(outputs)

    def cleaned(self, level: str) -> jax.Array:
        return self._cleaned(level)

    def residual(self, level: str) -> jax.Array:
        """What cleaning removed, as a multiple of that level's noise."""
        return (self.x - self.cleaned(level)) / (NOISES[level] * self.instruments.domain.spread)

    @cached_property
    def twins(self) -> list[Twin]:
        """The target on the input cleaned at the medium level, and at the coarse one."""
        task, before = self.history.task, self.goal.margins(self.outputs)

        def attackers_gain(both: jax.Array) -> tuple[jax.Array, list[PyTree]]:
            pair = jax.vmap(lambda x: self._run(self.history.target, x))(both)
            medium, coarse = take(pair, 0), take(pair, 1)
            gain = self.support(coarse)
            if isinstance(task, Classification):
                # A long step lands in any class, but leaves the true one, which cleaning restores.
                fall = jnp.where(before < FAR, before - self.goal.margins(coarse), -jnp.inf)
                gain = -task.goal(coarse, fall.argmax(axis=1), None).loss(coarse)
            return (self.support(medium) + gain).sum(), [medium, coarse]

        both = jnp.stack([self.cleaned("medium"), self.cleaned("coarse")])
        gradients, outputs = jax.grad(attackers_gain, has_aux=True)(both)
        return list(map(Twin, outputs, gradients * self.instruments.domain.spread))

    @cached_property
    def checkpoint_outputs(self) -> PyTree:
        """Each other checkpoint's outputs on its own secret view: `(batch, checkpoint, ...)`."""
        if self._instruments is None:
            return self.history.map(lambda model: model(self.inputs))
        domain, x, cleaned = self.instruments.domain, self.x, self.cleaned("coarse")
        return self.history.map(
            lambda model, view: self._run(model, view(domain, x, cleaned)), self.instruments.views
        )

    @cached_property
    def predictors(self) -> Float[Array, "batch output checkpoint"]:
        return jax.vmap(self.history.task.vector, 1, 2)(self.checkpoint_outputs)

    @cached_property
    def surplus(self) -> Float[Array, "batch output"]:
        """The target's outputs, less what the checkpoints' would lead one to expect."""
        assert self._forecast is not None
        expected = (self.predictors * self._forecast[:-1]).sum(axis=-1) + self._forecast[-1]
        return self.history.task.vector(self.outputs) - expected

    def _run(self, model: Model, x: jax.Array) -> PyTree:
        return model(with_leaf(self.inputs, self.instruments.leaf, x))
