"""The checkpoints' outputs, verdicts, a fit and the saved size, beside PyTorch."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from flax import nnx

import trait_jax as tj
from experiments import fitting
from experiments.benchmarks.subjects import SERVING_BUDGET, Subject, subjects
from experiments.benchmarks.timing import interleaved
from experiments.cifar10 import Victim
from experiments.command import records, say, table
from experiments.models.images import MODELS
from trait_jax.arrays import take
from trait_jax.evaluation.metrics import seconds
from trait_jax.models import as_pytree_function, forward

_BATCHES = 1, 32, 256
_CONTENDERS = {
    "outputs": "every checkpoint's output",
    "verdict": "a default verdict",
    "jitted": "the same under your `jit`, with `COMPILER_OPTIONS`",
    "bare": "the same without them",
    "lean": f"a verdict with `budget={SERVING_BUDGET}`",
}
_MODEL_FILE = """from flax import nnx
from experiments.models.images import cnn
model = cnn(3, 10, nnx.Rngs(0))
"""


def _pytorch(subject: Subject, batch: Any, size: int) -> Callable[[], Any]:
    """The faster of a loop and `torch.func.vmap`, where that is supported and fits in memory."""
    twins, arguments = subject.twins, subject.arguments(batch)
    forms = [torch.inference_mode()(lambda: [twin(*arguments) for twin in twins])]
    if size <= subject.vmaps:
        state = torch.func.stack_module_state(twins)
        mapped = torch.func.vmap(lambda own: torch.func.functional_call(twins[0], own, arguments))
        forms.append(torch.inference_mode()(partial(mapped, state)))
    return forms[0] if len(forms) == 1 else min(forms, key=lambda f: min(seconds(f), seconds(f)))


def _time(subject: Subject, size: int, every_form: bool) -> dict[str, float]:
    history, batch = subject.history, take(subject.x, np.s_[:size])
    x, started = jax.device_put(batch), time.perf_counter()
    program = jax.jit(tj.Detector.__call__, compiler_options=tj.COMPILER_OPTIONS)
    compiled: Any = program.lower(subject.detector, x).compile()
    costs = {
        "compile": time.perf_counter() - started,
        "scratch MiB": compiled.memory_analysis().temp_size_in_bytes / 2**20,
    }
    eager = {"target": history.target, "outputs": history.outputs}
    eager |= {"verdict": subject.detector, "lean": subject.lean}
    for name, function in eager.items():  # A large eager call runs as batches of 64.
        jax.block_until_ready(function(x if name == "target" else take(x, np.s_[:64])))
    functions: dict[str, Callable[[], Any]] = {name: partial(f, x) for name, f in eager.items()}
    functions["jitted"] = partial(compiled, subject.detector, x)
    if every_form:
        bare = jax.jit(tj.Detector.__call__).lower(subject.detector, x).compile()
        functions["bare"] = partial(bare, subject.detector, x)
    return interleaved(functions | {"PyTorch": _pytorch(subject, batch, size)}) | costs


def _saved_size(detector: tj.Detector, folder: Path) -> float:
    detector.save(folder)
    on_disk = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return on_disk / sum(leaf.nbytes for leaf in jax.tree.leaves(detector.history.deployed))


def _command_line(folder: Path, x: np.ndarray) -> float:
    """`trait-jax score` from start to end, on the detector that `folder` holds."""
    np.save(folder / "x.npy", x)
    (folder / "network.py").write_text(_MODEL_FILE)
    command = [sys.executable, "-c", "from trait_jax.cli import main; main()", "score"]
    command += [f"--detector={folder}/small CNN", f"--inputs={folder}/x.npy"]
    command += [f"--model={folder}/network.py:model"]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True).returncode)


def _paper_overhead(x: np.ndarray) -> dict[int, float]:
    """The paper's stages after 105 checkpoints have run, as a share of one pass of VGG16."""
    rng = np.random.default_rng(0)
    history = tj.History.from_params(lambda w, x: x @ w, list(rng.normal(size=(105, 10, 10))))
    rows = rng.normal(size=(256, 10))
    scorer: Any = tj.fit(history, rows, key=0, recipe=tj.PaperRecipe(epochs=1, svdd_steps=1)).scorer
    vgg = partial(forward, as_pytree_function(MODELS["vgg16"](3, 10, nnx.Rngs(0))))
    shares = {}
    for size in _BATCHES:
        stages = partial(scorer.read_outputs, history, history.outputs(rows[:size]))
        pair = {"stages": stages, "VGG16": partial(vgg, jnp.asarray(x[:size]))}
        jax.block_until_ready([function() for function in pair.values()])
        times = interleaved(pair)
        shares[size] = times["stages"] / times["VGG16"]
    return shares


def _peak() -> float:
    """Of a matrix product, in operations a second."""
    a = jnp.ones((2048, 2048))
    return 2 * 2048**3 / min(seconds(lambda: a @ a) for _ in range(5))


def measure(victim: Victim) -> tuple[dict[str, Any], str]:
    splits, history, _ = victim.prepare()
    benign, x = splits.benign, splits.reporting.x
    say("Timing a default fit")
    started = time.perf_counter()
    detector = tj.fit(history, benign.x, key=victim.seed)
    fit = time.perf_counter() - started
    history.outputs(benign.x[:64])
    one_pass = seconds(partial(history.outputs, benign.x))
    lean = fitting.fitted(history, benign, {"budget": SERVING_BUDGET}, victim).detector

    times, facts, peak = {}, [], _peak()
    with tempfile.TemporaryDirectory() as scratch:
        for name, subject in subjects(history, detector, lean, x):
            say(f"Timing {name}")
            times[name] = own = {n: _time(subject, n, name == "small CNN") for n in _BATCHES}
            first = take(subject.x, np.s_[:256])
            cost: Any = jax.jit(subject.history.apply).lower(subject.history.deployed, first)
            rate = len(subject.history) * cost.cost_analysis()["flops"] / own[256]["outputs"]
            saved = _saved_size(subject.detector, Path(scratch, name))
            facts.append(
                {
                    "model": name,
                    "verdict, in passes of the target": _by_batch(
                        own, lambda t: t["verdict"] / t["target"]
                    ),
                    "compile, s": _by_batch(own, lambda t: t["compile"]),
                    "scratch memory, MiB": _by_batch(own, lambda t: t["scratch MiB"]),
                    "outputs at 256, of the peak": "not counted"
                    if name == "LSTM"
                    else f"{rate / peak:.0%}",
                    "saved size, of the target's": f"{saved:.1f}x",
                }
            )
        command_line = {size: _command_line(Path(scratch), x[:size]) for size in (1, 256)}
    overhead = _paper_overhead(x)

    ratios = [
        [name, label, *(f"{t['PyTorch'] / t[key]:.1f}" for t in own.values())]
        for name, own in times.items()
        for key, label in _CONTENDERS.items()
        if key in own[1]
    ]
    sections = [
        "# Verdicts beside PyTorch",
        "How many times faster we are than PyTorch running 30 checkpoints and nothing else.",
        table(["model", "work", *(f"batch {size}" for size in _BATCHES)], ratios),
        f"At batches of {', '.join(map(str, _BATCHES))}. The peak, of a matrix product, is "
        f"{peak / 1e9:.0f} GFLOP/s.",
        records(facts),
        f"- A default fit of the small CNN on {len(benign.y)} inputs, compilation included, takes "
        f"{fit:.0f} s: {fit / one_pass:.1f} times one pass of all the checkpoints over them.\n"
        "- After 105 checkpoints have run, the paper's recipe adds "
        f"{', '.join(f'{share:.1%}' for share in overhead.values())} of one pass of VGG16.\n"
        f"- `trait-jax score` takes {command_line[1]:.1f} s for one image and "
        f"{command_line[256]:.1f} s for 256, with its start and its compilation.",
    ]
    results = {"seconds": times, "facts": facts, "fit": fit, "one_pass": one_pass, "peak": peak}
    results |= {"command_line": command_line, "paper_overhead": overhead}
    return results, "\n\n".join(sections)


def _by_batch(times: dict[int, dict[str, float]], figure: Callable[[Any], float]) -> str:
    return ", ".join(f"{figure(own):.1f}" for own in times.values())
