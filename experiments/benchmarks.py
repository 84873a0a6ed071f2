"""Times us beside the alternatives, interleaved in one run: `python -m experiments.benchmarks`.

It needs the `compare` extra, and an otherwise idle machine.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import trait_jax as tj
from experiments.cifar10 import Victim
from experiments.command import main, provenance, publish, say, table
from experiments.models.pytorch import to_torch
from trait_jax.models import NNXApply

_BATCHES = {1: 40, 32: 8, 256: 3}
"""Each batch size, and how many rounds it gets."""

_RATIOS = {
    "`history.outputs`, times faster than plain `vmap`": ("vmap", "outputs"),
    "`history.outputs`, times faster than the PyTorch loop": ("PyTorch", "outputs"),
    "default verdict, times faster than the PyTorch loop": ("PyTorch", "verdict"),
    "default verdict, in forward passes of the target": ("verdict", "target"),
    "the same under the caller's `jit`": ("jitted verdict", "target"),
}


def _seconds(function: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - started


def _interleaved(functions: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Median seconds. A first round compiles, and a pause lets the last one's threads sleep."""

    def timed(function: Callable[[], Any]) -> float:
        time.sleep(0.02)
        return _seconds(function) if (first := _seconds(function)) < 0.1 else first

    times = [[timed(function) for function in functions.values()] for _ in range(rounds + 1)]
    return dict(zip(functions, np.median(times[1:], axis=0).tolist(), strict=True))


@torch.inference_mode()
def _torch_loop(models: list[Any], x: Any) -> Any:
    return torch.stack([model(x) for model in models], dim=1)


def benchmark(victim: Victim) -> None:
    splits, history, model = victim.prepare()
    apply = history.apply
    assert isinstance(apply, NNXApply)
    others: dict[str, Any] = dict(zip(history.deployed, history.stack, strict=True))
    stack = {
        name: jnp.concatenate([others[name], own[None]]) for name, own in history.deployed.items()
    }
    copies = [
        to_torch(apply.model({n: s[i] for n, s in stack.items()})) for i in range(len(history))
    ]
    plain_vmap, jitted = jax.jit(jax.vmap(apply, (0, None), 1)), jax.jit(tj.Detector.__call__)

    say("Timing a default fit")
    started = time.perf_counter()
    detector = tj.fit(history, splits.benign.x, key=victim.seed)
    fit = time.perf_counter() - started
    history.outputs(splits.benign.x[:512])
    one_pass = _seconds(partial(history.outputs, splits.benign.x))

    seconds = {}
    for size, rounds in _BATCHES.items():
        say(f"Timing batches of {size}")
        batch = splits.reporting.x[:size]
        x = jnp.asarray(batch)
        functions: dict[str, Callable[[], Any]] = {
            "target": partial(history.target, x),
            "outputs": partial(history.outputs, x),
            "verdict": partial(detector, x),
            "jitted verdict": partial(jitted, detector, x),
            "vmap": partial(plain_vmap, stack, x),
            "PyTorch": partial(_torch_loop, copies, torch.from_numpy(batch).permute(0, 3, 1, 2)),
        }
        seconds[size] = _interleaved(functions, rounds)

    lines = [
        [name, *(f"{s[a] / s[b]:.1f}" for s in seconds.values())]
        for name, (a, b) in _RATIOS.items()
    ]
    text = (
        f"# Speed\n\n{model}; {len(history)} checkpoints.\n\n"
        f"{table(['ratio', *(f'batch {size}' for size in seconds)], lines)}\n\n"
        f"A default fit on {len(splits.benign.x)} inputs, compilation included, takes {fit:.0f} s: "
        f"{fit / one_pass:.1f} times one pass of all the checkpoints over them."
    )
    results = {"about": provenance(victim), "seconds": seconds, "fit": fit, "one_pass": one_pass}
    publish(victim.folder("benchmarks"), results, text)


if __name__ == "__main__":
    main(benchmark, Victim)
