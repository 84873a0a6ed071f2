import json
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import flax.struct
import jax
import numpy as np
import pytest
from flax import nnx

import trait_jax as tj
from tests.support import BARE_PAPER, digit_checkpoints, mlp

FIXTURES = Path(__file__).with_name("fixtures")


def test_a_saved_detector_gives_the_same_verdicts(detector, x, tmp_path):
    detector.save(tmp_path / "new" / "detector")
    loaded = tj.load(tmp_path / "new" / "detector", mlp)
    jax.tree.map(np.testing.assert_array_equal, loaded(x), detector(x))
    assert jax.tree.structure(loaded) == jax.tree.structure(detector)


@pytest.mark.parametrize("recipe", ["fused", "paper"])
def test_format_version_2_still_opens(recipe, x):
    verdict = tj.load(FIXTURES / "v2" / recipe, mlp)(x[:64])
    expected = json.loads((FIXTURES / "v2" / f"{recipe}.json").read_text())
    np.testing.assert_allclose(
        verdict.score, expected["score"], rtol=5e-3, atol=5e-3 * abs(verdict.threshold)
    )
    assert verdict.rejected.tolist() == expected["rejected"]


def test_it_holds_no_pickle_and_no_benign_input(detector, benign, tmp_path):
    detector.save(tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["version"] == 2
    assert not any(
        f.read_bytes().startswith(b"\x80\x04\x95") for f in tmp_path.rglob("*") if f.is_file()
    )
    loaded = tj.load(tmp_path, mlp)
    rows = np.concatenate(
        [np.reshape(a, (-1, 64)) for a in jax.tree.leaves(loaded) if a.size and a.size % 64 == 0]
    )
    assert min(np.abs(rows - image.ravel()).max(axis=1).min() for image in benign) > 0.05


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        pytest.param('"DeepSVDD"', '"Popen"', "Unknown entry", id="code to run"),
        pytest.param('"columns"', '"shares"', "InputSpec is from another version", id="a field"),
    ],
)
def test_a_manifest_that_names_something_unknown_is_refused(paper, tmp_path, old, new, message):
    paper.save(tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        tj.load(tmp_path, mlp)


@pytest.mark.parametrize(
    "other", [lambda p, x: mlp(p, 1 - x), lambda p, x: mlp(p, x)[:, :5], lambda p, x: p["w"]]
)
def test_another_model_function_is_refused(paper, tmp_path, other):
    paper.save(tmp_path)
    with pytest.raises(ValueError, match="another model function"):
        tj.load(tmp_path, other)


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_a_folder_that_holds_something_else_is_left_alone(paper, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(ValueError, match=r"Will not save|not a folder saved"):
        paper.save(tmp_path)
    assert [(f.name, f.read_text()) for f in tmp_path.iterdir()] == [(name, "{}")]


def test_damage_and_later_versions_are_named(paper, tmp_path):
    paper.save(tmp_path)
    for file in tmp_path.rglob("d/*"):
        file.write_bytes(b"")
    with pytest.raises(ValueError, match="damaged"):
        tj.load(tmp_path, mlp)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"version": 2', '"version": 99'))
    with pytest.raises(ValueError, match="version 99"):
        tj.load(tmp_path, mlp)


KILLED_SAVE = """
import os, signal, sys
import trait_jax as tj
from tests.support import mlp
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
tj.load(sys.argv[1], mlp).with_frr(0.5).save(sys.argv[1])
"""


def test_a_kill_during_a_save_leaves_the_old_detector(paper, x, tmp_path):
    paper.save(tmp_path)
    killed = subprocess.run([sys.executable, "-c", KILLED_SAVE, tmp_path], cwd=FIXTURES.parents[1])
    assert killed.returncode == -signal.SIGKILL
    np.testing.assert_array_equal(tj.load(tmp_path, mlp)(x).rejected, paper(x).rejected)
    paper.with_frr(0.2).save(tmp_path)
    assert tj.load(tmp_path, mlp).threshold == paper.with_frr(0.2).threshold
    assert len(list(tmp_path.iterdir())) == 2


class Layer(NamedTuple):
    w: jax.Array
    b: jax.Array


@flax.struct.dataclass
class Network:
    layers: list

    def __call__(self, x):
        first, second = self.layers
        return mlp({"w1": first.w, "b1": first.b, "w2": second.w, "b2": second.b}, x)


def test_weights_in_classes_of_a_users_own(benign, x, tmp_path):
    networks = [
        Network([Layer(p["w1"], p["b1"]), Layer(p["w2"], p["b2"])]) for p in digit_checkpoints()
    ]
    detector = tj.fit(tj.History.from_params(Network.__call__, networks), benign, recipe=BARE_PAPER)
    detector.save(tmp_path)
    np.testing.assert_array_equal(tj.load(tmp_path, Network.__call__).score(x), detector.score(x))
    with pytest.raises(ValueError, match="like="):
        tj.load(tmp_path, lambda network, x: network(x))
    loaded = tj.load(tmp_path, lambda network, x: network(x), like=networks[0])
    np.testing.assert_array_equal(loaded.score(x), detector.score(x))


@pytest.mark.parametrize("split_by_hand", [False, True])
def test_nnx_models_round_trip(tmp_path, split_by_hand):
    def deep(seed):
        rngs = nnx.Rngs(seed)
        dropout = nnx.Dropout(0.5, deterministic=True, rngs=rngs)
        return nnx.Sequential(dropout, *(nnx.Linear(4, 4, rngs=rngs) for _ in range(12)))

    x, models = np.random.default_rng(0).normal(size=(200, 4)), [deep(seed) for seed in range(4)]
    if split_by_hand:
        graph = nnx.graphdef(deep(9))

        def apply(state, x):
            return nnx.merge(graph, state)(x)

        history = tj.History.from_params(apply, [nnx.state(model) for model in models])
    else:
        apply, history = deep(9), tj.History.from_models(models)
    detector = tj.fit(history, x, recipe=BARE_PAPER)
    detector.save(tmp_path)
    np.testing.assert_allclose(tj.load(tmp_path, apply).score(x), detector.score(x), rtol=1e-5)
