"""Inputs that come a batch at a time."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import jax
import numpy as np

from trait_jax.arrays import PyTree, count
from trait_jax.inputs import as_arrays


def is_stream(x: Any) -> bool:
    """An iterator or a data loader, as opposed to an array or a container of arrays."""
    is_leaf = jax.tree_util.all_leaves([x])
    return (
        is_leaf and isinstance(x, Iterable) and not hasattr(x, "shape") and not isinstance(x, str)
    )


def spool(batches: Iterable[PyTree]) -> tuple[PyTree, bool]:
    """Memory-mapped arrays of every row, in temporary files; and whether any had to be padded."""
    with ExitStack() as files:
        queue = files.enter_context(tempfile.TemporaryFile())
        shapes, forms = [], set()
        for batch in batches:
            leaves, structure = jax.tree.flatten(jax.device_get(as_arrays(batch)))
            count(leaves)
            shapes.append([leaf.shape for leaf in leaves])
            forms.add(
                (structure, tuple((leaf.dtype, leaf.ndim, leaf.shape[2:]) for leaf in leaves))
            )
            if len(forms) > 1:
                raise ValueError(
                    f"Batch {len(shapes)} differs in form from the first: {shapes[-1]}."
                )
            queue.writelines(leaf.tobytes() for leaf in leaves)
        if not sum(batch[0][0] for batch in shapes):
            raise ValueError("The stream of inputs is empty.")

        wholes = []
        for leaf, column in zip(leaves, zip(*shapes, strict=True), strict=True):
            shape = sum(s[0] for s in column), *max(s[1:] for s in column)
            file = files.enter_context(tempfile.TemporaryFile())
            wholes.append(np.memmap(file, leaf.dtype, "w+", shape=shape))
        queue.seek(0)
        start = 0
        for batch in shapes:
            for whole, shape in zip(wholes, batch, strict=True):
                values = np.frombuffer(
                    queue.read(int(np.prod(shape)) * whole.itemsize), whole.dtype
                )
                whole[start : start + shape[0], *map(slice, shape[1:])] = values.reshape(shape)
            start += batch[0][0]
    uneven = len({tuple(shape[1:] for shape in batch) for batch in shapes}) > 1
    return jax.tree.unflatten(structure, wholes), uneven
