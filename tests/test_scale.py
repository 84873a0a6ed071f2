"""Streams, memory maps, histories that do not fit in memory, compression and LoRA."""

import tracemalloc

import jax
import numpy as np
import pytest
from flax import nnx

import trait_jax as tj
from tests.support import BARE_PAPER, digit_checkpoints, mlp
from trait_jax import limits
from trait_jax.history.compression import COMPRESSIONS


def test_a_stream_and_a_memory_map_give_the_same_detector(history, benign, x, tmp_path):
    np.save(tmp_path / "benign.npy", benign.astype(np.float64))
    forms = benign, np.load(tmp_path / "benign.npy", mmap_mode="r"), iter(np.array_split(benign, 7))
    whole, *others = (tj.fit(history, form, key=0, recipe=BARE_PAPER) for form in forms)
    for other in others:
        np.testing.assert_array_equal(other.score(iter([x[:70], x[70:]])), whole.score(x))
    with pytest.raises(ValueError, match="empty"):
        whole(iter([]))
    with pytest.raises(ValueError, match="differ in shape"):
        whole(iter([x[:5], x[:5, :6]]))


def test_memory_follows_the_batch_and_not_the_data():
    weights = list(np.random.default_rng(0).normal(size=(3, 500, 4)).astype(np.float32))
    history = tj.History.from_params(lambda w, x: x @ w, weights)

    def stream(batches):
        return (np.random.default_rng(seed).normal(size=(200, 500)) for seed in range(batches))

    tj.fit(history, stream(2), key=0, recipe="margin")
    tracemalloc.start()
    detector = tj.fit(history, stream(200), key=0, recipe="margin")
    assert detector(stream(200)).rejected.shape == (40_000,)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(detector.benign_scores) == 36_000 and peak < 40_000 * 500 * 8 / 3


def test_a_large_history_is_read_as_it_is_needed(history, fused, benign, x, monkeypatch):
    monkeypatch.setattr(limits, "RESIDENT_BYTES", 1000)
    shelved = tj.History.from_params(mlp, digit_checkpoints())
    assert shelved.stack == []
    np.testing.assert_allclose(shelved.outputs(x), history.outputs(x), atol=1e-5)
    jax.tree.map(np.testing.assert_array_equal, shelved.keep([1, 4]), history.keep([1, 4]))
    np.testing.assert_array_equal(tj.fit(shelved, benign, 0.05, 0).score(x), fused.score(x))


@pytest.mark.parametrize("method", COMPRESSIONS)
def test_compression_spares_the_target_and_barely_moves_the_rest(
    history, benign, x, method, tmp_path
):
    recipe = tj.PaperRecipe(autoencoder=False, svdd_steps=10, compression=method)
    tj.fit(history, benign, key=0, recipe=recipe).save(tmp_path)
    small = tj.load(tmp_path, mlp).history
    before, after = (np.asarray(h.outputs(x)) for h in (history, small))
    np.testing.assert_allclose(after[:, -1], before[:, -1], atol=1e-5)
    assert 0 < np.abs(after - before).max() < (0.01 if method == "float16" else 0.2)
    sizes = [sum(leaf.nbytes for leaf in jax.tree.leaves(h.stack)) for h in (history, small)]
    assert sizes[1] < (0.55 if method == "float16" else 0.3) * sizes[0]


def test_lora_checkpoints_may_hold_only_the_adapters():
    model, x = nnx.LoRALinear(20, 3, lora_rank=2, rngs=nnx.Rngs(0)), np.ones((2, 20), np.float32)
    adapters, expected = [], []
    for step in range(4):
        model.lora.lora_b[...] += step + 1
        adapters.append(nnx.to_pure_dict(nnx.state(model, nnx.LoRAParam)))
        expected.append(model(x))
    history = tj.History.from_params(model, adapters)
    np.testing.assert_allclose(history.outputs(x), np.stack(expected, axis=1), rtol=1e-5)
    assert [leaf.shape for leaf in jax.tree.leaves(history.stack)] == [(3, 2, 3)]
    with pytest.raises(ValueError, match="lora_b"):
        tj.History.from_params(model, [{"lora": {"lora_a": a["lora"]["lora_a"]}} for a in adapters])


def test_large_checkpoints_are_run_where_they_lie():
    weights = np.random.default_rng(0).standard_normal((3, 2048, 1600), np.float32)
    history = tj.History.from_params(lambda w, x: x @ w, list(weights), target=1)
    x = np.eye(2, 2048, dtype=np.float32)
    closed_over = jax.jit(lambda: history.outputs(x))()
    for outputs in (closed_over, history.outputs(x), jax.jit(tj.History.outputs)(history, x)):
        np.testing.assert_array_equal(outputs, weights[:, :2].swapaxes(0, 1))
    views = [np.asarray(jax.tree.leaves(model)[0]) for model in history._in_place]
    assert [np.shares_memory(view, np.asarray(history.stack[0])) for view in views] == [True] * 2
