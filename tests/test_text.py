"""A bag of embeddings over a made-up language, in which a few common words carry the sentiment."""

import jax.numpy as jnp
import numpy as np
import pytest

import trait_jax as tj
from tests.support import mlp, mlp_params, train
from trait_jax.attacks import text
from trait_jax.recipes.fused.vocabulary import fit_vocabulary

GOOD, BAD = ["good", "fine", "great"], ["bad", "poor", "awful"]
FILLERS = [f"word{i}" for i in range(20)]
RARE = [f"rare{i}" for i in range(200)]
WORDS = ["[pad]", "[start]", "[unknown]", *GOOD, *BAD, *FILLERS, *RARE]
RESERVED = (0, 1, 2)


def encode(sentences):
    ids = np.zeros((len(sentences), 16), np.int32)
    for row, sentence in zip(ids, sentences, strict=True):
        tokens = [1, *(WORDS.index(w) if w in WORDS else 2 for w in sentence.split())][:16]
        row[: len(tokens)] = tokens
    return {"ids": ids, "mask": (ids > 0).astype(np.int32)}


def reviews(count, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=count)
    words = [[rng.choice([BAD, GOOD][n]), *rng.choice(FILLERS, rng.integers(3, 9))] for n in y]
    return [" ".join(rng.permutation(sentence)) for sentence in words], y


def apply(params, x):
    return mlp(params, (jnp.asarray(params["table"])[x["ids"]] * x["mask"][..., None]).sum(axis=1))


def synonyms(word):
    return RARE[len(word) :: 20] if word in GOOD + BAD else []


@pytest.fixture(scope="module")
def history():
    table = np.random.default_rng(0).normal(0, 0.3, (len(WORDS), 8)).astype(np.float32)
    sentences, y = reviews(400, 0)
    start = mlp_params(0, 8, 2) | {"table": table}
    return tj.History.from_params(apply, train(apply, start, encode(sentences), y, steps=5))


@pytest.fixture(scope="module")
def attacked(history):
    (sentences, y), model = reviews(64, 1), history.target
    return {
        "pwws": text.pwws(model, sentences, y, encode, synonyms=synonyms),
        "textbugger": text.textbugger(model, sentences, y, encode, synonyms=synonyms, key=0),
        "hotflip": text.hotflip(model, encode(sentences), y, reserved=RESERVED),
        "triggers": text.universal_triggers(model, encode(sentences), y, reserved=RESERVED, key=0),
    }


def test_success_is_the_models_own_answer(history, attacked):
    y = reviews(64, 1)[1]
    for result in attacked.values():
        wrong = history.target(result.inputs).argmax(axis=1) != y
        np.testing.assert_array_equal(result.success, wrong & ~result.skipped)
        assert result.success_rate > 0.4


def test_each_attack_changes_what_it_reports(attacked):
    sentences, y = reviews(64, 1)
    clean = encode(sentences)
    for old, new, share in zip(
        sentences, attacked["pwws"].texts, attacked["pwws"].distance, strict=True
    ):
        pairs = [(a, b) for a, b in zip(old.split(), new.split(), strict=True) if a != b]
        assert all(b in synonyms(a) for a, b in pairs)
        assert share == pytest.approx(len(pairs) / len(old.split()))
    flipped = np.asarray(attacked["hotflip"].inputs["ids"])
    changed = flipped != clean["ids"]
    assert not np.isin([flipped[changed], clean["ids"][changed]], RESERVED).any()
    np.testing.assert_allclose(
        attacked["hotflip"].distance, changed.sum(1) / (clean["ids"] > 2).sum(1)
    )
    assert attacked["hotflip"].distance.max() <= 0.5
    triggered = attacked["triggers"].inputs
    np.testing.assert_array_equal(triggered["ids"][:, 4:], clean["ids"][:, 1:-3])
    np.testing.assert_array_equal(triggered["mask"], triggered["ids"] > 0)
    assert len(np.unique(np.column_stack([y, triggered["ids"][:, :4]]), axis=0)) == 2


def test_the_default_catches_rewritten_text_whatever_its_padding(history, attacked, tmp_path):
    tj.fit(history, encode(reviews(400, 2)[0]), frr=0.05, key=0).save(tmp_path)
    detector, x = tj.load(tmp_path, apply), encode(reviews(64, 1)[0])
    assert {"rarity", "channel/rehearsed"} <= detector.features(x).keys()
    for result in attacked.values():
        assert detector(result.inputs).rejected[result.success].mean() > 0.8
    assert detector(x).rejected.mean() < 0.2
    junk = {"ids": np.where(x["mask"], x["ids"], 99)[:, :12], "mask": x["mask"][:, :12] > 0}
    np.testing.assert_array_equal(detector.score(junk), detector.score(x))


def test_mistakes_are_named(history, tmp_path):
    x, y = encode(["good word1"]), [1]
    with pytest.raises(ValueError, match=r"attacks\.text"):
        tj.attacks.pgd(history.target, x, y, 0.1)
    with pytest.raises(TypeError, match="list of sentences"):
        text.pwws(history.target, "good word1", y, encode, synonyms=synonyms)
    with pytest.raises(ValueError, match="looks token ids up"):
        text.hotflip(lambda x: x["ids"][:, :2] * 1.0, x, y)
    with pytest.raises(ValueError, match="no WordNet"):
        text.wordnet(tmp_path)


def test_wordnets_files(tmp_path):
    for part in ("noun", "verb", "adv"):
        (tmp_path / f"data.{part}").write_text("  1 a licence\n")
    (tmp_path / "data.adj").write_text("00000001 00 s 03 big(a) 0 Large 1 king_size 0 000 | wide\n")
    assert text.wordnet(tmp_path)("Big") == ["large"] and text.wordnet(tmp_path)("wide") == []


def test_a_token_that_training_met_is_less_rare_than_one_that_it_did_not():
    rng = np.random.default_rng(0)
    start, met = rng.normal(size=(2000, 8)).astype(np.float32), np.arange(2000) < 600
    # Weight decay moves every row, and training those that it meets.
    end = 0.9 * start + met[:, None] * rng.normal(0, 0.05, start.shape).astype(np.float32)
    history = tj.History.from_params(lambda w, ids: w[ids].sum(axis=1), [start, end])
    ids = rng.integers(600, size=(100, 4), dtype=np.int32)
    vocabulary = fit_vocabulary(history, ids, None, 1, rng)
    rarity = np.asarray(vocabulary.rarity(np.arange(2000)[None], np.zeros(1, int)))[0]
    unseen = ~np.isin(np.arange(2000), ids)
    assert rarity[met & unseen].max() < rarity[~met].min()
    assert rarity[~unseen].mean() < rarity[met & unseen].mean()
