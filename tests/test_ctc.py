import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import trait_jax as tj
from tests.support import BARE_PAPER, train
from trait_jax.tasks import CTC


def collapse(path, blank):
    return [symbol for symbol, _ in itertools.groupby(path) if symbol != blank]


@pytest.mark.parametrize("blank", [0, 2])
def test_the_decoding_and_the_loss_match_a_sum_over_all_paths(blank):
    task, rng = CTC(blank), np.random.default_rng(blank)
    logits, reference = rng.normal(size=(2, 12, 5, 3)).astype(np.float32)
    lengths = rng.integers(2, 6, 12)
    labels, losses = (
        task.labels((reference, lengths)),
        task.loss((logits, lengths), (reference, lengths)),
    )
    for row, n in enumerate(lengths):
        spelt = collapse(reference[row, :n].argmax(axis=1), blank)
        assert [s for s in labels[row].tolist() if s >= 0] == spelt
        chances = np.asarray(jax.nn.softmax(logits[row, :n]))
        paths = [p for p in itertools.product(range(3), repeat=n) if collapse(p, blank) == spelt]
        total = sum(chances[np.arange(n), path].prod() for path in paths)
        assert losses[row] == pytest.approx(-np.log(total), abs=1e-3)
    as_mask = {"mask": np.arange(5) < lengths[:, None], "logits": reference}
    assert task.correct(as_mask, np.where(labels < 0, blank, labels)).all()


def test_wrong_outputs_are_named():
    with pytest.raises(ValueError, match=r"\(batch, frame, symbol\)"):
        CTC().validate(np.zeros((4, 3)))
    with pytest.raises(ValueError, match="true where real"):
        CTC().validate((np.zeros((4, 5, 3)), np.arange(5) >= np.full((4, 1), 3)))


def apply(params, x):
    frames = x["wave"].reshape(len(x["wave"]), -1, 16)
    return jnp.tanh(frames @ params["w"]) @ params["v"] + params["b"], x["length"] // 16


def tunes(rows, seed):
    """Two or three notes, each followed by a rest."""
    rng = np.random.default_rng(seed)
    notes = rng.integers(1, 4, (rows, 3)) * (np.arange(3) < rng.integers(2, 4, (rows, 1)))
    pitches = np.repeat(np.stack([notes, notes, 0 * notes], axis=-1).reshape(rows, -1), 16, axis=1)
    wave = np.sin(np.pi / 8 * pitches * np.arange(144)) * rng.uniform(0.3, 0.6, (rows, 1))
    length = 48 * (notes > 0).sum(axis=1)
    wave = (wave + 0.01 * rng.normal(size=wave.shape)) * (np.arange(144) < length[:, None])
    return {"wave": wave.astype(np.float32), "length": length.astype(np.int32)}, notes


def test_both_recipes_guard_a_recogniser():
    def loss(outputs, y):
        return optax.ctc_loss(outputs[0], jnp.arange(9) >= outputs[1][:, None], y, y == 0)

    rng = np.random.default_rng(0)
    shapes = {"w": (16, 12), "v": (12, 4), "b": (4,)}
    start = {name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
    history = tj.History.from_params(apply, train(apply, start, *tunes(200, 0), loss), task="ctc")
    x, y = tunes(64, 2)
    attack = tj.attacks.pgd(history.target, x, y, 0.4, bounds=(-1, 1), task="ctc", key=0)
    assert not attack.skipped.any() and attack.success_rate > 0.9
    np.testing.assert_array_equal(attack.success, ~CTC().correct(history.target(attack.inputs), y))
    other = np.where(y > 0, y % 3 + 1, 0)
    aimed = tj.attacks.pgd(
        history.target, x, y, 1.0, bounds=(-1, 1), task="ctc", target=other, key=0
    )
    assert aimed.success_rate > 0.5
    np.testing.assert_array_equal(aimed.success, CTC().correct(history.target(aimed.inputs), other))
    for recipe, least in (("fused", 0.9), (BARE_PAPER, 0.3)):
        detector = tj.fit(history, tunes(240, 1)[0], frr=0.05, key=0, recipe=recipe)
        assert detector(attack.inputs).rejected[attack.success].mean() > least
        assert detector(x).rejected.mean() < 0.2
