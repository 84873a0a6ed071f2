"""The checkpoints as one stacked pytree."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from trait_jax.arrays import PyTree, in_batches, is_traced, take, two_at_a_time
from trait_jax.compiling import EIGEN, jit
from trait_jax.history import sources, stacking
from trait_jax.history.compression import Leaf, expand
from trait_jax.history.gathering import gather
from trait_jax.history.sharding import Placement
from trait_jax.history.weights import find_weights
from trait_jax.models import Apply, Model, as_apply, call, frozen_base, split_model
from trait_jax.tasks import Task

_ACCELERATOR_CHUNK_VALUES = 2**22
"""How many input values, times checkpoints, an accelerator evaluates at once."""

_LARGE_BYTES = 2**23

_MOST_UNROLLED = 8
"""On CPU, a convolution's gradient is three times slower inside a loop."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class History:
    """The deployed model (the target) and the other checkpoints of its training run.

    Build one with `from_params`, `from_models` or `from_orbax`. All three accept:

    - `target`: a position among the checkpoints, or the deployed weights themselves, which then
      come last.
    - `task`: `"classification"`, `"binary"`, `"regression"`, `"ctc"`, or a `Task`.
    - `steps`: which checkpoints to keep. They are numbered as on disk, or else from 0.
    - `chunk_size`: how many checkpoints one `vmap` spans. By default it suits the back end.

    Attributes:
        deployed: The target's weights.
        stack: For each leaf of `deployed`, the other checkpoints' values stacked, oldest first.
            A leaf that never changes, such as a frozen base, is None here and held once.
        steps: The number of every checkpoint, the target included.
        position: Where the target stands among them.
        shelf: Reads another checkpoint when it is needed, if together they pass 1 GiB. The stack
            is then empty, and `keep` brings some into memory.
        placement: Where `shard` put the checkpoints.
    """

    deployed: PyTree
    stack: list[Leaf]
    steps: jax.Array
    apply: Apply = field(metadata={"static": True})
    task: Task = field(metadata={"static": True})
    position: int = field(metadata={"static": True})
    chunk_size: int | None = field(metadata={"static": True})
    shelf: Callable[[int], list[Leaf]] | None = field(default=None, metadata={"static": True})
    placement: Placement | None = field(default=None, metadata={"static": True})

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
        function, base = as_apply(apply), frozen_base(apply)
        listed = checkpoints if hasattr(checkpoints, "__getitem__") else list(checkpoints)

        def read(step: int) -> PyTree:
            try:
                return find_weights(listed[step], function, [], base)
            except ValueError as error:
                raise ValueError(f"Cannot use the checkpoint of step {step}: {error}") from error

        return cls(**gather(function, read, range(len(listed)), steps, target, task, chunk_size))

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

        `apply` is a function, or an NNX model whose weights are replaced; one with LoRA adapters
        lends its frozen base to checkpoints that hold only those.
        `item` says where the
        weights are, such as `"state/ema_params"`, and is needed only where that is ambiguous.
        """
        function, base = as_apply(apply), frozen_base(apply)
        folders = sources.find_steps(Path(directory).expanduser().resolve())

        def read(step: int) -> PyTree:
            return sources.read_step(step, folders[step], item, function, base)

        return cls(**gather(function, read, list(folders), steps, target, task, chunk_size))

    def __len__(self) -> int:
        return len(self.steps)

    def __repr__(self) -> str:
        return f"History({len(self)} checkpoints, target at position {self.position}, {self.task})"

    @property
    def target(self) -> Model:
        """The deployed model, as a plain function of a batch."""
        return jax.tree_util.Partial(_forward, jax.tree_util.Partial(self.apply), self.deployed)

    def other(self, rank: int) -> Model:
        """Another checkpoint as such a function, given its rank among the others."""
        return replace(self, deployed=self.weights(rank)).target

    def weights(self, rank: int) -> PyTree:
        return self._weights(self._entry(rank))

    def outputs(self, x: PyTree) -> PyTree:
        """Every checkpoint's outputs, the target's included: `(batch, checkpoint, ...)`."""
        plain = jax.default_backend() == "cpu" and not (self.placement or is_traced((self, x)))
        if self.shelf is not None:
            parts = [in_batches(self.other(rank), x) for rank in range(len(self) - 1)]
        elif plain and self._in_place:
            parts = two_at_a_time(lambda model: in_batches(model, x), self._in_place)
        else:
            return in_batches(partial(_outputs, self), x, each=two_at_a_time if plain else map)
        parts.insert(self.position, in_batches(self.target, x))
        return jax.tree.map(lambda *leaves: jnp.stack(leaves, axis=1), *parts)

    def map(self, function: Callable[..., PyTree], *extras: PyTree) -> PyTree:
        """`function(model, *extra)` for each checkpoint but the target: `(batch, other, ...)`.

        Each of `extras` has one entry per such checkpoint.
        """
        history = self if self.placement and self.placement.local else self.keep()
        return history._map(function, extras, self.chunk_size or 1)

    def keep(
        self, others: Sequence[int] | None = None, compression: str | None = None
    ) -> "History":
        """The target and some other checkpoints, or all, in the memory of one device.

        Args:
            others: Their ranks among the others.
            compression: `"float16"`, `"int8"`, or `"difference"`: 8 bits of the change from the
                target. The target itself is never compressed.
        """
        if others is None and not (compression or self.shelf or self.placement):
            return self
        kept = np.unique(range(len(self) - 1) if others is None else others)
        if not len(kept) or kept[0] < 0 or kept[-1] >= len(self) - 1:
            raise ValueError(f"Choose among checkpoints 0..{len(self) - 2}, got {kept.tolist()}.")
        whole = self
        if self.placement is not None:
            whole = jax.device_get(self.placement.gathered(replace(self, placement=None)))
        if compression or self.shelf:
            stack = stacking.stack(whole.deployed, map(whole._entry, kept), compression)
        else:
            stack = take(whole.stack, kept)
        positions = np.sort([*(kept + (kept >= self.position)), self.position])
        position = int((kept < self.position).sum())
        chosen = replace(whole, stack=stack, steps=whole.steps[positions], position=position)
        return jax.device_put(replace(chosen, shelf=None))

    def shard(
        self, mesh: Mesh, *, checkpoints: str | None = None, batch: str | None = None
    ) -> "History":
        """On a mesh: the checkpoints along one of its axes, each batch along another, or both.

        With several processes, each makes the same calls on the same inputs, and gets every result.
        """
        whole, placement = self.keep(), Placement.on(mesh, checkpoints, batch)
        shared = placement.everywhere(replace(whole, stack=[]))
        return replace(shared, stack=placement.dealt(whole.stack), placement=placement)

    def run(self, function: Callable[..., PyTree], rest: PyTree, x: PyTree) -> PyTree:
        """`function(history, rest, x)`, which reads each input on its own, on all our devices."""
        if self.placement is None or self.placement.local:
            return function(self, rest, x)

        def on_device(stack: PyTree, pair: PyTree, x: PyTree) -> PyTree:
            return function(replace(pair[0], stack=stack), pair[1], x)

        local = replace(self, stack=[], placement=replace(self.placement, local=True))
        return self.placement.run(on_device, self.stack, (local, rest), x)

    @cached_property
    def _in_place(self) -> list[Model]:
        """Large checkpoints as views of a CPU's stack, since XLA would copy each one out of it."""
        arrays = [leaf for leaf in self.stack if leaf is not None]
        if self.chunk_size or not all(isinstance(leaf, jax.Array) for leaf in arrays):
            return []
        if sum(leaf.nbytes for leaf in jax.tree.leaves(arrays)) < _LARGE_BYTES * len(self):
            return []
        host = jax.tree.map(np.asarray, self.stack)
        with jax.ensure_compile_time_eval():  # Or a first call under `jit` would cache its tracers.
            views = (jax.device_put(take(host, i), may_alias=True) for i in range(len(self) - 1))
            return [replace(self, deployed=self._weights(entry)).target for entry in views]

    def _entry(self, rank: int) -> list[Leaf]:
        if not 0 <= rank < len(self) - 1:
            raise ValueError(f"Choose among checkpoints 0..{len(self) - 2}, got {rank}.")
        return take(self.stack, rank) if self.shelf is None else self.shelf(rank)

    def _weights(self, entry: list[Leaf]) -> PyTree:
        leaves, structure = jax.tree.flatten(self.deployed)
        return jax.tree.unflatten(
            structure,
            [
                own if new is None else jnp.asarray(expand(new, own))
                for new, own in zip(entry, leaves, strict=True)
            ],
        )

    def _map(self, function: Callable[..., PyTree], extras: PyTree, chunk: int) -> PyTree:
        def one(pair: PyTree) -> PyTree:
            return function(partial(call, self.apply, self._weights(pair[0])), *pair[1])

        held = len(jax.tree.leaves(self.stack)[0])
        pairs = self.stack, extras if self.placement is None else self.placement.own(extras, held)
        if chunk == 1 and held <= _MOST_UNROLLED:
            parts = [one(take(pairs, index)) for index in range(held)]
            results = jax.tree.map(lambda *leaves: jnp.stack(leaves, axis=1), *parts)
        else:
            # Recomputing on the way back keeps one checkpoint's activations in memory, not all.
            size = None if chunk == 1 else min(chunk, held)
            results = jax.lax.map(jax.checkpoint(one), pairs, batch_size=size)
            results = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), results)
        return (
            results if self.placement is None else self.placement.from_all(results, len(self) - 1)
        )


@jit
def _forward(apply: Apply, weights: PyTree, x: PyTree) -> PyTree:
    return call(apply, weights, x)


@partial(jit, options=EIGEN)  # A loop takes one checkpoint at a time already.
def _outputs(history: History, x: PyTree) -> PyTree:
    return history.run(_all_outputs, None, x)


def _all_outputs(history: History, _: None, x: PyTree) -> PyTree:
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
