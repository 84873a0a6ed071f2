from dataclasses import replace

import jax
import numpy as np
import pytest

import trait_jax as tj
from tests.support import QUICK_PAPER
from trait_jax.imprints import imprint
from trait_jax.recipes.paper.autoencoder import fit_encoder
from trait_jax.recipes.paper.svdd import fit_svdd


def test_the_stages_are_the_papers(paper, history, x):
    stages = paper.features(x)
    loss = imprint(history, history.outputs(x), reverse=QUICK_PAPER.reverse)[..., 0]
    np.testing.assert_allclose(stages["trajectory"], loss, atol=1e-4)
    assert stages["embedding"].shape == (len(x), QUICK_PAPER.embedding)
    np.testing.assert_allclose(
        stages["spectrum"], np.abs(np.fft.rfft(stages["embedding"])), atol=1e-4
    )
    assert len(paper.history) == len(history)


@pytest.mark.parametrize(
    ("settings", "shapes"),
    [
        ({"autoencoder": False}, {"trajectory": (11,), "spectrum": (6,)}),
        ({"autoencoder": False, "fft": False, "first": 4}, {"trajectory": (4,)}),
        ({"autoencoder": False, "imprint": "neighbours"}, {"trajectory": (11,), "spectrum": (6,)}),
        (
            {"fft": False, "imprint": "softmax", "embedding": 5},
            {"trajectory": (12, 10), "embedding": (5,)},
        ),
    ],
)
def test_stages_can_be_switched(history, benign, x, settings, shapes):
    detector = tj.fit(history, benign, frr=0.05, key=0, recipe=replace(QUICK_PAPER, **settings))
    assert {name: v.shape[1:] for name, v in detector.features(x).items()} == shapes
    assert detector(x).rejected.mean() < 0.1


def test_the_embedding_keeps_what_varies():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(256, 2))
    waves = factors @ np.stack([np.ones(12), np.linspace(-1, 1, 12)]) + 0.1 * rng.normal(
        size=(256, 12)
    )
    waves = waves[..., None].astype(np.float32)
    encoder = fit_encoder(waves, jax.random.key(0), hidden=8, embedding=2, dropout=0.2, epochs=100)
    design = np.column_stack([encoder(waves), np.ones(256)])
    assert (np.linalg.lstsq(design, factors)[1] / 256 < 0.1).all()


def test_svdd_does_not_collapse_on_easy_data():
    rng = np.random.default_rng(0)
    tight = (1 + 0.01 * rng.normal(size=(500, 6))).astype(np.float32)
    svdd = fit_svdd(tight, jax.random.key(0), widths=(32, 8), steps=2000, nu=None)
    assert (svdd(rng.normal(size=(100, 6)).astype(np.float32)) > svdd(tight).max()).all()


def test_a_collapsed_svdd_is_an_error():
    with pytest.raises(ValueError, match="collapsed"):
        fit_svdd(
            np.ones((100, 6), np.float32), jax.random.key(0), widths=(32, 8), steps=10, nu=None
        )


def test_the_soft_boundary_leaves_nu_outside():
    points, fresh = np.random.default_rng(0).normal(2, 1, (2, 2000, 6)).astype(np.float32)
    svdd = fit_svdd(points, jax.random.key(0), widths=(32, 8), steps=300, nu=0.1)
    assert np.mean(svdd(fresh) > svdd.squared_radius) == pytest.approx(0.1, abs=0.03)
