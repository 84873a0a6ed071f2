"""Spreads the checkpoints, the batch or both over a mesh of devices."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from trait_jax.arrays import PyTree, count, take


@dataclass(frozen=True)
class Placement:
    """Which axis of the mesh takes the checkpoints, and which the batch.

    Attributes:
        local: Whether this is seen from one device, inside `run`.
    """

    mesh: Mesh
    checkpoints: str | None
    batch: str | None
    local: bool = False

    @classmethod
    def on(cls, mesh: Mesh, checkpoints: str | None, batch: str | None) -> "Placement":
        axes = [axis for axis in (checkpoints, batch) if axis is not None]
        if not axes or checkpoints == batch or not set(axes) <= set(mesh.axis_names):
            raise ValueError(
                f"Name a different axis among {mesh.axis_names} as checkpoints=, batch= or each; "
                f"got {checkpoints!r} and {batch!r}."
            )
        automatic = (AxisType.Auto,) * len(mesh.axis_names)
        return cls(Mesh(mesh.devices, mesh.axis_names, automatic), checkpoints, batch)

    def _evened(self, rows: PyTree, axis: str | None) -> PyTree:
        """With the first rows repeated, until each device along the axis has as many."""
        total = count(rows)
        spare = -total % (1 if axis is None else self.mesh.shape[axis])
        return take(rows, np.arange(total + spare) % total) if spare else rows

    def everywhere(self, tree: PyTree) -> PyTree:
        return jax.device_put(jax.device_get(tree), NamedSharding(self.mesh, PartitionSpec()))

    def dealt(self, stack: PyTree) -> PyTree:
        sharding = NamedSharding(self.mesh, PartitionSpec(self.checkpoints))
        return jax.device_put(self._evened(jax.device_get(stack), self.checkpoints), sharding)

    def gathered(self, tree: PyTree) -> PyTree:
        whole = NamedSharding(self.mesh, PartitionSpec())
        return jax.jit(jax.lax.stop_gradient, out_shardings=whole)(tree)

    def run(
        self, function: Callable[..., PyTree], stack: PyTree, rest: PyTree, x: PyTree
    ) -> PyTree:
        """`function(stack, rest, x)` on each device's share. Every device gets all the results."""

        def share(*arguments: PyTree) -> PyTree:
            return self._joined(function(*arguments), self.batch, 0)

        whole = PartitionSpec()
        specs = PartitionSpec(self.checkpoints), whole, PartitionSpec(self.batch)
        sharded = jax.shard_map(
            share, mesh=self.mesh, in_specs=specs, out_specs=whole, check_vma=False
        )
        return take(sharded(stack, rest, self._evened(x, self.batch)), np.s_[: count(x)])

    def own(self, per_checkpoint: PyTree, held: int) -> PyTree:
        """The entries for the `held` checkpoints of this device."""
        first = 0 if self.checkpoints is None else held * jax.lax.axis_index(self.checkpoints)
        rows = first + jnp.arange(held)
        return jax.tree.map(lambda leaf: jnp.take(leaf, rows, 0, mode="clip"), per_checkpoint)

    def from_all(self, results: PyTree, total: int) -> PyTree:
        """Every checkpoint's results, from this device's: `(batch, checkpoint, ...)`."""
        return take(self._joined(results, self.checkpoints, 1), np.s_[:, :total])

    def _joined(self, tree: PyTree, name: str | None, axis: int) -> PyTree:
        return tree if name is None else jax.lax.all_gather(tree, name, axis=axis, tiled=True)
