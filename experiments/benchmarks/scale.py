"""Memory for a history that does not fit in it, and time at ten times the inputs or checkpoints."""

import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import jax
import numpy as np
from flax import nnx

import trait_jax as tj
from experiments.benchmarks.drifting import Drifting
from experiments.cifar10 import Victim
from experiments.command import records, say
from experiments.models.images import cnn, resnet18
from trait_jax.evaluation.metrics import seconds

_CAP = 4 * 2**30
_INPUTS = 1000


def _large_fit(benign: np.ndarray) -> tuple[int, int, float]:
    """In a process of its own: the bytes of the checkpoints, the process's peak, and seconds."""
    resource.setrlimit(resource.RLIMIT_DATA, (_CAP, _CAP))
    model = resnet18(3, 10, nnx.Rngs(0))
    run: Any = Drifting(model, 104)
    taken = seconds(partial(tj.fit, tj.History.from_params(model, run), benign, key=0))
    weights = len(run) * sum(leaf.nbytes for leaf in run.weights.values())
    return weights, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, taken


def _one_pass(benign: np.ndarray) -> float:
    """Seconds for 30 checkpoints of ResNet18, once compiled."""
    model = resnet18(3, 10, nnx.Rngs(0))
    run: Any = Drifting(model, 30)
    history = tj.History.from_params(model, run).keep()
    jax.block_until_ready(history.outputs(benign[:64]))
    return seconds(partial(history.outputs, benign))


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
        weights, peak, taken = pool.submit(_large_fit, x[:_INPUTS]).result()
    one_pass = _one_pass(x[:_INPUTS])
    text = (
        "# Scale\n\nA narrow CNN with made-up checkpoints, once compiled.\n\n"
        f"{records(trials)}\n\nA default fit on 104 made-up checkpoints of ResNet18 "
        f"({weights / 2**30:.1f} GiB) and {_INPUTS} inputs runs with its allocations capped at "
        f"{_CAP // 2**30} GiB, and peaks at {peak / 2**30:.1f} GiB of resident memory. It takes "
        f"{taken:.0f} s, compilation included: {taken / one_pass:.1f} times one pass of 30 such "
        "checkpoints over those inputs."
    )
    large = {"checkpoint_bytes": weights, "peak_bytes": peak, "fit": taken, "one_pass": one_pass}
    return {"trials": trials} | large, text
