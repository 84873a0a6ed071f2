"""Memory for a history that does not fit in it, and time at ten times the inputs or checkpoints."""

import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
from flax import nnx

import trait_jax as tj
from experiments.benchmarks.drifting import Drifting
from experiments.cifar10 import Victim
from experiments.command import records, say
from experiments.models.images import cnn, resnet18
from trait_jax.evaluation.metrics import seconds

_CAP = 4 * 2**30


def _large_fit(benign: np.ndarray) -> tuple[int, int]:
    """In a process of its own: the bytes of the checkpoints, and the process's peak."""
    model = resnet18(3, 10, nnx.Rngs(0))
    run: Any = Drifting(model, 104)
    tj.fit(tj.History.from_params(model, run), benign, frr=0.1, key=0)
    weights = len(run) * sum(leaf.nbytes for leaf in run.weights.values())
    return weights, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(victim: Victim) -> tuple[dict[str, Any], str]:
    x = victim.prepare()[0].train.x[:10_000].copy()
    model = cnn(3, 10, nnx.Rngs(0), width=4)

    def history(checkpoints: int) -> tj.History:
        run: Any = Drifting(model, checkpoints)
        return tj.History.from_params(model, run)

    def stream(rows: int) -> Any:
        return (x[start : start + 100] for start in range(0, rows, 100))

    def fit(checkpoints: int, rows: int) -> tj.Detector:
        return tj.fit(history(checkpoints), stream(rows), key=0)

    say("Timing ten times the work")
    detector, runs = fit(30, 400), {n: history(n) for n in (30, 300)}
    work = {
        "fit a stream of 400 inputs": lambda n: fit(30, 400 * n),
        "fit on 30 checkpoints": lambda n: fit(30 * n, 400),
        "score a stream of 1,000 inputs": lambda n: detector(stream(1000 * n)),
        "the outputs of 30 checkpoints": lambda n: runs[30 * n].outputs(x[:512]),
    }
    for run in runs.values():
        run.outputs(x[:64])
    trials = []
    for name, function in work.items():
        once, tenfold = (seconds(partial(function, n)) for n in (1, 10))
        trials.append(
            {"work": name, "seconds": f"{once:.2f}", "at ten times that": f"{tenfold:.2f}"}
            | {"ratio": f"{tenfold / once:.1f}"}
        )

    say("Fitting on 104 checkpoints of ResNet18")
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        weights, peak = pool.submit(_large_fit, x[:48]).result()
    text = (
        "# Scale\n\nA narrow CNN with made-up checkpoints, once compiled.\n\n"
        f"{records(trials)}\n\nA default fit on 104 made-up checkpoints of ResNet18 "
        f"({weights / 2**30:.1f} GiB) and 48 inputs peaks at {peak / 2**30:.1f} GiB of resident "
        f"memory; the aim is under {_CAP // 2**30}."
    )
    return {"trials": trials, "checkpoint_bytes": weights, "peak_bytes": peak}, text
