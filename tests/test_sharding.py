import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import trait_jax as tj

ROWS = 37
"""No multiple of the devices, and neither are the paper's 11 other checkpoints."""


def run(folder, *processes):
    outs = [folder / f"out{index}.npz" for index in range(len(processes))]
    started = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.on_a_mesh", folder, out, *map(str, extra)],
            cwd=Path(__file__).parents[1],
        )
        for out, extra in zip(outs, processes, strict=True)
    ]
    try:
        assert [process.wait(300) for process in started] == [0] * len(started)
    finally:
        for process in started:
            process.kill()
    return [dict(np.load(out)) for out in outs]


@pytest.fixture
def folder(fused, paper, benign, x, tmp_path):
    fused.save(tmp_path / "fused")
    paper.save(tmp_path / "paper")
    np.savez(tmp_path / "inputs.npz", x=x[:ROWS], benign=benign)
    return tmp_path


def check(found, fused, paper, x):
    assert found["held"] == 6
    np.testing.assert_allclose(found["outputs"], paper.history.outputs(x), atol=1e-4)
    for name, detector in (("fused", fused), ("paper", paper)):
        np.testing.assert_allclose(found[name], detector.score(x), rtol=5e-3, atol=5e-3)
        np.testing.assert_array_equal(found[name] > detector.threshold, detector(x).rejected)


def test_four_devices_give_the_verdicts_of_one(folder, fused, paper, benign, x):
    (found,), x = run(folder, ()), x[:ROWS]
    check(found, fused, paper, x)
    np.testing.assert_allclose(found["saved"], paper.score(x), rtol=1e-4)
    gradient = jax.jit(jax.grad(lambda x, d: d.score(x).sum()))(x, paper)
    np.testing.assert_allclose(found["gradient"], gradient, atol=2e-3 * np.abs(gradient).max())
    margin = tj.fit(paper.history, benign, 0.05, 0, recipe="margin")
    np.testing.assert_allclose(found["fitted"], margin.score(x), atol=1e-4)


def test_two_processes_over_loopback(folder, fused, paper, x):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for found in run(folder, (port, 0), (port, 1)):
        check(found, fused, paper, x[:ROWS])


def test_an_unknown_axis_is_named(history):
    with pytest.raises(ValueError, match="'data'"):
        history.shard(jax.make_mesh((1,), ("data",)), checkpoints="model")
