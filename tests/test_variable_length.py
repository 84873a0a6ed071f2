"""Waveforms of many lengths, for a classifier that would read its padding if it were let."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import trait_jax as tj
from tests.support import BARE_PAPER, mlp, mlp_params, train
from trait_jax.arrays import take
from trait_jax.padding import find_padding
from trait_jax.recipes.fused.domain import Domain
from trait_jax.recipes.fused.tolerance import Tolerance


def apply(params, x):
    starts = x["wave"][:, :120]
    return mlp(params, jnp.pad(starts, ((0, 0), (0, 120 - starts.shape[1]))))


def clips(rows, length=300, seed=0):
    rng = np.random.default_rng(seed)
    waves = ndimage.gaussian_filter1d(rng.normal(size=(rows, length)), 2) * 2.5
    mask = np.arange(length) < rng.integers(100, length + 1, (rows, 1))
    waves = (waves + 0.01 * rng.normal(size=waves.shape)).astype(np.float32) * mask
    return {"wave": waves, "mask": mask}, waves[:, [20, 50, 80]].argmax(axis=1)


def repadded(x, length, fill):
    wider = jax.tree.map(lambda a: np.pad(a, ((0, 0), (0, length - a.shape[1]))), x)
    return wider | {"wave": np.where(wider["mask"], wider["wave"], np.float32(fill))}


@pytest.fixture(scope="module")
def history():
    return tj.History.from_params(apply, train(apply, mlp_params(0, 120, 3), *clips(800)))


@pytest.fixture(scope="module")
def fused(history):
    return tj.fit(history, clips(600, seed=1)[0], frr=0.05, key=0)


@pytest.fixture(scope="module")
def paper(history):
    return tj.fit(history, clips(600, seed=1)[0], frr=0.05, key=0, recipe=BARE_PAPER)


def test_padding_never_changes_a_score(detector):
    x = clips(64, 150, seed=2)[0]
    scores = detector.score(x)
    for length, fill in ((150, 7), (300, np.nan), (1000, -3)):
        np.testing.assert_array_equal(detector.score(repadded(x, length, fill)), scores)


def test_nor_does_a_longer_neighbour_and_new_lengths_compile_once(fused, compilations):
    x = clips(63, seed=2)[0]
    scores = fused.score(x)
    for length in (550, 301, 417, 600):
        long = jax.tree.map(np.ones_like, repadded(take(x, np.s_[:1]), length, 0))
        both = jax.tree.map(lambda *parts: np.concatenate(parts), repadded(x, length, 5), long)
        np.testing.assert_allclose(np.asarray(fused.score(both))[:63], scores, atol=0.02)
        assert length == 550 or compilations == []
        compilations.clear()


def test_attacks_stay_inside_each_clip_and_are_caught(fused, history):
    x, y = clips(128, seed=3)
    for attack in (
        tj.attacks.pgd(history.target, x, y, 0.1, bounds=None, key=0),
        tj.attacks.boundary(history.target, x, y, bounds=(-9, 9), steps=20, key=0),
    ):
        assert attack.success.sum() > 30
        assert not np.asarray(attack.inputs["wave"])[~x["mask"]].any()
        np.testing.assert_array_equal(attack.inputs["mask"], x["mask"])
        assert fused(attack.inputs).rejected[attack.success].mean() > 0.9
    assert fused(x).rejected.mean() < 0.13


def test_a_stream_of_uneven_batches_and_a_saved_detector(paper, tmp_path):
    batches = [clips(20, length, seed=length)[0] for length in (150, 400, 220)]
    paper.save(tmp_path)
    expected = np.concatenate([paper.score(batch) for batch in batches])
    np.testing.assert_allclose(tj.load(tmp_path, apply).score(iter(batches)), expected, rtol=1e-3)


def test_evaluate_attacks_a_pytree(paper):
    report = tj.evaluate(paper, *clips(32, seed=4), adaptive=False, key=0)
    inputs = report.attacks["PGD"].inputs
    assert report.attacks["PGD"].success.value > 0.5 and not inputs["wave"][~inputs["mask"]].any()


def test_what_counts_as_a_mask_or_a_length():
    x = clips(50)[0]
    wave, mask, lengths = x["wave"], x["mask"], x["mask"].sum(axis=1)
    noisy = np.where(mask, wave, np.random.default_rng(0).normal(size=wave.shape))

    def reads_all(x):
        return jax.tree.leaves(x)[0].sum(axis=1)

    assert find_padding((wave, lengths), reads_all).marker == 1
    assert find_padding((noisy, mask * 1.0), lambda x: (x[0] * x[1]).sum(axis=1)).marker == 1
    assert find_padding({"a": noisy, "n_length": lengths}, reads_all).marker == 1
    # A count or a flag that sits beside a table is data.
    assert find_padding((noisy, lengths), reads_all) is None
    assert find_padding((noisy, noisy > 0), reads_all) is None


def test_a_waveforms_views_shift_it_off_the_models_frames():
    def framed(params, x):
        power = abs(jnp.fft.rfft(x.reshape(len(x), -1, 32) * np.hanning(32))) ** 2
        return jnp.log(power + 1e-6).mean(axis=(1, 2))[:, None] * params

    rng = np.random.default_rng(0)
    x = ndimage.gaussian_filter1d(rng.normal(size=(32, 4096)), 1) * rng.lognormal(size=(32, 1))
    x, history = x.astype(np.float32), tj.History.from_params(framed, list(np.eye(2) + 1))
    shifts = Tolerance(history, x, 0, Domain.fit(x)).long_shifts(4, rng)
    assert (np.abs(shifts) >= 32).all() and (np.abs((shifts + 16) % 32 - 16) >= 5).all()
    by_place = tj.History.from_params(lambda w, x: x[:, 2000:2002] * w, list(np.eye(2) + 1))
    assert Tolerance(by_place, x, 0, Domain.fit(x)).long_shifts(4, rng) is None
