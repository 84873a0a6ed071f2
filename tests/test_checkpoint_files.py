import numpy as np
import pytest
from flax import serialization, traverse_util
from safetensors.numpy import save_file

import trait_jax as tj
from tests.support import digit_checkpoints, mlp


def layered(p):
    return {"layers": [{"w": p["w1"], "b": p["b1"]}, {"w": p["w2"], "b": p["b2"]}]}


def nested_apply(params, x):
    first, second = params["layers"]
    return mlp({"w1": first["w"], "b1": first["b"], "w2": second["w"], "b2": second["b"]}, x)


def flat_apply(params, x):
    return mlp({f"{k}{i + 1}": params[f"layers.{i}.{k}"] for i in (0, 1) for k in "wb"}, x)


def flattened(tree, separator):
    flat = traverse_util.flatten_dict(serialization.to_state_dict(tree), sep=separator)
    return {name: np.asarray(leaf) for name, leaf in flat.items()}


WRITERS = {
    "checkpoint_{}": lambda path, tree: path.write_bytes(
        serialization.to_bytes(
            {"params": tree, "step": 3, "opt_state": [0.5], "config": {"name": "mlp"}}
        )
    ),
    "resnet18-epoch{}.msgpack": lambda path, tree: path.write_bytes(serialization.to_bytes(tree)),
    "{}.npz": lambda path, tree: np.savez(path, **flattened({"params": tree}, "/")),
    "model_{}.safetensors": lambda path, tree: save_file(flattened(tree, "."), path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_folder_of_files(tmp_path, history, x, name):
    for step, checkpoint in enumerate(digit_checkpoints(), 1):
        WRITERS[name](tmp_path / name.format(step), layered(checkpoint))
    (tmp_path / "log_2024.txt").write_text("notes")
    for apply in (nested_apply, flat_apply) if "safetensors" in name else (nested_apply,):
        loaded = tj.History.from_orbax(tmp_path, apply)
        assert loaded.steps.tolist() == list(range(1, 13))
        np.testing.assert_allclose(loaded.outputs(x), history.outputs(x), atol=1e-5)

    damaged = tmp_path / name.format(5)
    damaged.write_bytes(damaged.read_bytes()[:200])
    with pytest.raises(ValueError, match="step 5"):
        tj.History.from_orbax(tmp_path, nested_apply)


def test_two_series_in_one_folder_are_listed(tmp_path):
    for name in ("ema_1", "ema_2", "model_1", "model_2"):
        np.savez(tmp_path / name, **digit_checkpoints()[0])
    with pytest.raises(ValueError, match=r"ema_#\.npz.*model_#\.npz"):
        tj.History.from_orbax(tmp_path, mlp)
