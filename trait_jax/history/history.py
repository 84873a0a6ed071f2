"""The checkpoints as one stacked pytree."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from trait_jax.arrays import PyTree, in_batches, take
from trait_jax.history import sources, stacking
from trait_jax.history.weights import find_weights
from trait_jax.models import Apply, Model, as_apply, call, split_model
from trait_jax.tasks import Task, as_task

_log = logging.getLogger("trait_jax")

_ACCELERATOR_CHUNK_VALUES = 2**22
"""How many input values, times checkpoints, an accelerator evaluates at once."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class History:
    """The deployed model (the target) and the other checkpoints of its training run.

    Build one with `from_params`, `from_models` or `from_orbax`. All three accept:

    - `target`: a position among the checkpoints, or the deployed weights themselves, which then
      come last.
    - `task`: `"classification"`, `"binary"`, `"regression"`, or a `Task`.
    - `steps`: which checkpoints to keep. They are numbered as on disk, or else from 0.
    - `chunk_size`: how many checkpoints one `vmap` spans. By default it suits the back end.

    Attributes:
        deployed: The target's weights.
        stack: For each leaf of `deployed`, the other checkpoints' values stacked, oldest first.
            A leaf that never changes, such as a frozen base, is None here and held once.
        steps: The number of every checkpoint, the target included.
        position: Where the target stands among them.
    """

    deployed: PyTree
    stack: list[jax.Array | None]
    steps: jax.Array
    apply: Apply = field(metadata={"static": True})
    task: Task = field(metadata={"static": True})
    position: int = field(metadata={"static": True})
    chunk_size: int | None = field(metadata={"static": True})

    @classmethod
    def from_params(
        cls,
        apply: Apply | nnx.Module,
        checkpoints: Sequence[PyTree],
        target: int | PyTree = -1,
        task: str | Task = "classification",
        *,
        steps: Sequence[int] | None = None,
        chunk_size: int | None = None,
    ) -> "History":
        """From `apply(params, batch)` and a sequence of its `params`, oldest first."""
        if hasattr(checkpoints, "keys"):
            raise TypeError(f"Expected a sequence of checkpoints. {stacking.KEEP_EVERY_EPOCH}")
        function, listed = as_apply(apply), list(checkpoints)

        def read(step: int) -> PyTree:
            try:
                return find_weights(listed[step], function, [])
            except ValueError as error:
                raise ValueError(f"Cannot use the checkpoint of step {step}: {error}") from error

        return _build(function, read, range(len(listed)), steps, target, task, chunk_size)

    @classmethod
    def from_models(
        cls,
        models: Sequence[nnx.Module],
        target: int | nnx.Module = -1,
        task: str | Task = "classification",
        *,
        steps: Sequence[int] | None = None,
        chunk_size: int | None = None,
    ) -> "History":
        """From NNX models, oldest first. They run in inference mode and are not changed."""
        if isinstance(models, nnx.Module) or not models:
            raise ValueError(f"Expected a sequence of models. {stacking.KEEP_EVERY_EPOCH}")
        if not all(isinstance(model, nnx.Module) for model in models):
            raise TypeError("Expected NNX models. For plain weights, use History.from_params.")
        weights = [split_model(model)[1] for model in models]
        apply = as_apply(models[-1])
        return cls.from_params(apply, weights, target, task, steps=steps, chunk_size=chunk_size)

    @classmethod
    def from_orbax(
        cls,
        directory: str | os.PathLike[str],
        apply: Apply | nnx.Module,
        item: str | None = None,
        steps: Sequence[int] | None = None,
        *,
        target: int | PyTree = -1,
        task: str | Task = "classification",
        chunk_size: int | None = None,
    ) -> "History":
        """From an Orbax manager's folder, or one of numbered msgpack, npz or safetensors files.

        `apply` is a function, or an NNX model whose weights are replaced. `item` says where the
        weights are, such as `"state/ema_params"`, and is needed only where that is ambiguous.
        """
        function = as_apply(apply)
        folders = sources.find_steps(Path(directory).expanduser().resolve())

        def read(step: int) -> PyTree:
            return sources.read_step(step, folders[step], item, function)

        return _build(function, read, list(folders), steps, target, task, chunk_size)

    def __len__(self) -> int:
        return len(self.steps)

    def __repr__(self) -> str:
        return f"History({len(self)} checkpoints, target at position {self.position}, {self.task})"

    @property
    def target(self) -> Model:
        """The deployed model, as a plain function of a batch."""
        return jax.tree_util.Partial(_forward, jax.tree_util.Partial(self.apply), self.deployed)

    def outputs(self, x: PyTree) -> PyTree:
        """Every checkpoint's outputs, the target's included: `(batch, checkpoint, ...)`."""
        return in_batches(lambda rows: _outputs(self, rows), x)

    def map(self, function: Callable[..., PyTree], *extras: PyTree) -> PyTree:
        """`function(model, *extra)` for each checkpoint but the target: `(batch, other, ...)`.

        Each of `extras` has one entry per such checkpoint.
        """
        return self._map(function, extras, self.chunk_size or 1)

    def _map(self, function: Callable[..., PyTree], extras: PyTree, chunk: int) -> PyTree:
        leaves, structure = jax.tree.flatten(self.deployed)

        def one(entry: PyTree) -> PyTree:
            changed, extra = entry
            own = [old if new is None else new for old, new in zip(leaves, changed, strict=True)]
            return function(
                lambda x: call(self.apply, jax.tree.unflatten(structure, own), x), *extra
            )

        # Recomputing on the way back keeps one checkpoint's activations in memory, not all.
        size = None if chunk == 1 else min(chunk, len(self) - 1)
        results = jax.lax.map(jax.checkpoint(one), (self.stack, extras), batch_size=size)
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), results)

    def keep(self, others: Sequence[int]) -> "History":
        """The target and some other checkpoints, given by their rank among the others."""
        kept = np.unique(others)
        if not len(kept) or kept[0] < 0 or kept[-1] >= len(self) - 1:
            raise ValueError(f"Choose among checkpoints 0..{len(self) - 2}, got {list(others)}.")
        positions = np.sort([*(kept + (kept >= self.position)), self.position])
        position = int((kept < self.position).sum())
        return replace(
            self, stack=take(self.stack, kept), steps=self.steps[positions], position=position
        )


@jax.jit
def _forward(apply: Apply, weights: PyTree, x: PyTree) -> PyTree:
    return call(apply, weights, x)


@jax.jit
def _outputs(history: History, x: PyTree) -> PyTree:
    # On CPU, `vmap` over a convolution's weights becomes a slow grouped convolution.
    values = max(1, sum(leaf.size for leaf in jax.tree.leaves(x)))
    suited = 1 if jax.default_backend() == "cpu" else max(1, _ACCELERATOR_CHUNK_VALUES // values)
    others = history._map(lambda model: model(x), (), history.chunk_size or suited)
    at = history.position
    return jax.tree.map(
        lambda rest, own: jnp.concatenate([rest[:, :at], own[:, None], rest[:, at:]], axis=1),
        others,
        history.target(x),
    )


def _build(
    apply: Apply,
    read: Callable[[int], PyTree],
    available: Sequence[int],
    steps: Sequence[int] | None,
    target: int | PyTree,
    task: str | Task,
    chunk_size: int | None,
) -> History:
    task = as_task(task)
    chosen = list(available) if steps is None else sorted({int(step) for step in steps})
    if missing := sorted(set(chosen) - set(available)):
        raise ValueError(f"There are no steps {missing}. The steps are {list(available)}.")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"chunk_size must be at least 1, got {chunk_size}.")
    among = isinstance(target, int | np.integer)
    if len(chosen) < 1 + among:
        raise ValueError(f"A history needs at least two checkpoints. {stacking.KEEP_EVERY_EPOCH}")

    if among:
        if not -len(chosen) <= target < len(chosen):
            raise ValueError(f"target={target} is no position among {len(chosen)} checkpoints.")
        position = int(target) % len(chosen)
        name = f"The checkpoint of step {chosen[position]}"
        deployed = stacking.as_weights(read(chosen[position]), name)
    else:
        position = len(chosen)
        chosen.append(chosen[-1] + 1)
        weights = split_model(target)[1] if isinstance(target, nnx.Module) else target
        deployed = stacking.as_weights(find_weights(weights, apply, []), "The target")

    others = ((step, read(step)) for step in chosen if step != chosen[position])
    history = History(
        deployed=jax.tree.map(jnp.array, deployed),
        stack=stacking.stack(deployed, others),
        steps=jnp.asarray(chosen),
        apply=apply,
        task=task,
        position=position,
        chunk_size=chunk_size,
    )
    first, last = chosen[0], chosen[-1]
    _log.info(
        "%d checkpoints, steps %d to %d; target: step %d; task: %s",
        len(chosen),
        first,
        last,
        chosen[position],
        task,
    )
    return history
