"""A history from a training run, or from the one compact file that ships in `checkpoints/`."""

from dataclasses import asdict, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from tqdm import tqdm

import trait_jax as tj
from experiments.cache import cached, digest, fingerprint
from experiments.data.splits import Splits
from experiments.models.images import MODELS
from experiments.training import Schedule, train
from trait_jax.arrays import in_batches
from trait_jax.models import by_path, split_model
from trait_jax.tasks import Task


def network(name: str, splits: Splits, seed: int, width: int | None = None) -> nnx.Module:
    channels, classes = splits.train.x.shape[-1], int(splits.train.y.max()) + 1
    return MODELS[name](channels, classes, nnx.Rngs(seed), **({"width": width} if width else {}))


def trained(
    model: nnx.Module,
    splits: Splits,
    schedule: Schedule,
    seed: int,
    work: Path,
    task: Task | None = None,
) -> tj.History:
    """Trains whatever epochs `work` does not hold yet for this model, data, schedule and seed."""
    run = digest(split_model(model)[1], tuple(splits.train), asdict(schedule), seed)
    with tqdm(desc="Training", total=schedule.epochs, unit="epoch", delay=1) as bar:

        def on_epoch(epoch: int, loss: float) -> None:
            bar.set_postfix(loss=loss, refresh=False)
            bar.update(epoch - bar.n)

        directory = work / "training" / run
        epochs = train(model, *splits.train, schedule, directory, seed=seed, on_epoch=on_epoch)
    return tj.History.from_orbax(epochs, model, task=task or schedule.task)


def cached_outputs(history: tj.History, x: np.ndarray, cache: Path) -> np.ndarray:
    """One pass of the checkpoints serves every variant of the paper's recipe."""
    return cached(
        cache,
        ("outputs", fingerprint(history), x),
        lambda: in_batches(history.outputs, x, fill=True),
    )


def target_only(history: tj.History) -> tj.History:
    """The history with a copy of the target in place of every other checkpoint."""
    shape = (len(history) - 1,)
    leaves = jax.tree.leaves(history.deployed)
    return replace(history, stack=[jnp.broadcast_to(own, shape + own.shape) for own in leaves])


def write_compact(history: tj.History, splits: Splits, path: Path) -> None:
    """The target whole. The others' kernels in 8 bits, with a scale per output channel."""
    arrays = {"held_out": np.array(digest(tuple(splits.benign)))}
    for (name, own), stack in zip(by_path(history.deployed).items(), history.stack, strict=True):
        others = np.asarray(
            np.broadcast_to(own, (len(history) - 1, *own.shape)) if stack is None else stack
        )
        arrays[f"target/{name}"] = np.asarray(own)
        if own.ndim > 1:
            scale = np.abs(others).max(axis=tuple(range(1, own.ndim)), keepdims=True) / 127 + 1e-30
            arrays[f"scale/{name}"], others = scale, np.round(others / scale).astype(np.int8)
        arrays[f"others/{name}"] = others
    np.savez_compressed(path, allow_pickle=False, **arrays)


def read_compact(model: nnx.Module, splits: Splits, path: Path) -> tj.History:
    names = by_path(nnx.state(model))
    with np.load(path) as file:
        if file["held_out"] != digest(tuple(splits.benign)):
            raise ValueError(
                "The shipped history needs all 50,000 CIFAR-10 training images, to pick out those "
                "it never trained on. For other data, pass --train."
            )
        others = {n: file[f"others/{n}"] * file.get(f"scale/{n}", np.float32(1)) for n in names}
        target = {name: file[f"target/{name}"] for name in names}
    checkpoints = [dict(zip(names, row, strict=True)) for row in zip(*others.values(), strict=True)]
    return tj.History.from_params(model, [*checkpoints, target])
