import numpy as np
import pytest
from scipy import ndimage, special

import trait_jax as tj
from tests.support import digit_checkpoints, mlp
from trait_jax.recipes import baselines


def test_the_margin_and_the_disagreement_match_their_definitions(history, benign, x):
    logits = np.stack([mlp(params, x) for params in digit_checkpoints()], axis=1)
    ordered, answers = np.sort(logits[:, -1]), logits.argmax(axis=-1)
    margin, sptd = (tj.fit(history, benign, 0.05, 0, recipe=r) for r in ("margin", "disagreement"))
    np.testing.assert_allclose(margin.score(x), ordered[:, -2] - ordered[:, -1], atol=1e-4)
    expected = (answers != answers[:, -1:]) @ (np.arange(1, 13) / 12) ** 2
    np.testing.assert_allclose(sptd.score(x), expected, atol=1e-5)


def test_feature_squeezing_matches_scipy_and_survives_a_save(history, benign, x, tmp_path):
    tj.fit(history, benign, 0.05, 0, recipe=baselines.SqueezingRecipe(bits=2)).save(tmp_path)
    detector, images = tj.load(tmp_path, mlp), np.random.default_rng(0).random((3, 9, 9, 2), "f")
    span = benign.max(axis=0) + 1e-30
    beliefs = [
        special.softmax(history.target(v), 1) for v in (x, np.round(x / span * 3) / 3 * span)
    ]
    gaps = np.abs(beliefs[0] - beliefs[1]).sum(axis=1)
    assert np.median(np.abs(detector.features(x)["bit depth"] - gaps)) < 1e-4
    expected = ndimage.median_filter(images, (1, 2, 2, 1))
    np.testing.assert_array_equal(baselines._median(images, [1, 2]), expected)
    halves = np.float32(np.arange(9) > 4)[:, None] + 0.02 * images
    cleaned = baselines._non_local_means(halves, [1, 2], 0.05)
    assert (
        cleaned[:, :, :4].std() < halves[:, :, :4].std() / 2 and abs(cleaned - halves).max() < 0.02
    )


def test_a_rival_that_does_not_apply_says_why():
    checkpoints, ids = list(np.random.default_rng(0).normal(size=(3, 9, 2))), np.arange(200) % 9
    history = tj.History.from_params(lambda w, x: w[x], checkpoints, task="regression")
    for recipe, message in (("margin", "no margin"), ("squeezing", "continuous")):
        with pytest.raises(ValueError, match=message):
            tj.fit(history, ids, recipe=recipe)
