"""Each loader on a few files in its published format, and the other models at a tiny size."""

import json

import jax
import numpy as np
import pytest
import soundfile
from flax import nnx
from PIL import Image

import trait_jax as tj
from experiments import forecasting, speech
from experiments.data import pictures, sound, sst2, temperatures
from experiments.models import text
from experiments.models.sound import AudioNet, DeepSpeech2, SpectrogramCNN
from tests.support import BARE_PAPER
from trait_jax.recipes import RECIPES

RNG = np.random.default_rng(0)


def test_stl10_is_stored_column_by_column(tmp_path):
    pixels = RNG.integers(256, size=(2, 96, 96, 3), dtype=np.uint8)
    for name in ("train", "test"):
        planes = [image[..., c].tobytes(order="F") for image in pixels for c in range(3)]
        (tmp_path / f"{name}_X.bin").write_bytes(b"".join(planes))
        (tmp_path / f"{name}_y.bin").write_bytes(bytes([1, 10]))
    train, _ = pictures.stl10(tmp_path)
    np.testing.assert_allclose(255 * train.x, pixels, atol=1e-3)
    assert train.y.tolist() == [0, 9]
    with pytest.raises(ValueError, match="tiny-imagenet-200"):
        pictures.tiny_imagenet(tmp_path)


def test_cifar100_takes_the_fine_label(tmp_path):
    for name in ("train", "test"):
        (tmp_path / f"{name}.bin").write_bytes(bytes([3, 42]) + bytes([255] * 1024 + [0] * 2048))
    train, _ = pictures.cifar100(tmp_path)
    assert train.y.tolist() == [42] and train.x.mean(axis=(0, 1, 2)).tolist() == [1, 0, 0]


def save(path, shade, mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (64, 64), shade).convert(mode).save(path, "JPEG")


def test_tiny_imagenet_and_appa_real(tmp_path):
    (tmp_path / "wnids.txt").write_text("n02\nn01\n")
    save(tmp_path / "train/n01/images/n01_0.JPEG", 0)
    save(tmp_path / "train/n02/images/n02_0.JPEG", 255, "L")
    save(tmp_path / "val/images/val_0.JPEG", 255)
    (tmp_path / "val/val_annotations.txt").write_text("val_0.JPEG\tn02\t0\t0\t9\t9\n")
    train, test = pictures.tiny_imagenet(tmp_path)
    assert train.x.mean(axis=(1, 2, 3)).tolist() == train.y.tolist() == [0, 1] and test.y == [1]

    for age, name in enumerate(("train", "valid", "test")):
        save(tmp_path / name / "7.jpg_face.jpg", 0)
        header = "file_name,num_ratings,apparent_age_avg,apparent_age_std,real_age"
        (tmp_path / f"gt_avg_{name}.csv").write_text(f"{header}\n7.jpg,3,50.5,1.0,{age}\n")
    train, test = pictures.appa_real(tmp_path)
    assert train.x.shape == (1, 224, 224, 3) and test.y.tolist() == [1, 2]


def test_spoken_digits_are_resampled_and_split_by_take(tmp_path):
    (tmp_path / "01").mkdir()
    for take in range(10):
        for digit in (3, 7):
            wave = np.full(6000 + 600 * take, 0.1)
            soundfile.write(tmp_path / "01" / f"{digit}_01_{take}.wav", wave, 48_000)
    splits = sound.spoken_digits(tmp_path)
    parts = splits.train, splits.benign, splits.tuning, splits.reporting
    lengths = [set(part.x["mask"].sum(axis=1)) for part in parts]
    assert sorted(n for own in lengths for n in own) == list(range(1000, 2000, 100))
    strings = sound.digit_strings(tmp_path).train
    assert splits.name == "AudioMNIST" and set(strings.y.ravel()) == {0, 4, 8}


def test_librispeech(tmp_path):
    for speaker in range(10):
        chapter = tmp_path / str(speaker) / "5"
        chapter.mkdir(parents=True)
        soundfile.write(chapter / f"{speaker}-5-0000.flac", np.zeros(1600), 16_000)
        (chapter / f"{speaker}-5.trans.txt").write_text(f"{speaker}-5-0000 IT'S A\n")
    train = sound.librispeech(tmp_path, seconds=1).train
    assert "".join(sound.ALPHABET[s] for s in train.y[0]) == "IT'S A" and len(train.y) == 7


def test_the_sound_models_ignore_their_padding():
    wave, rngs = RNG.normal(0, 0.1, (2, 1500)).astype(np.float32), nnx.Rngs(0)
    x = {"wave": wave, "mask": np.arange(1500) < np.array([[700], [1000]])}
    short = jax.tree.map(lambda a: a[:, :1010], x)
    for model in (
        SpectrogramCNN(10, rngs, 4),
        AudioNet(10, rngs, 4),
        DeepSpeech2(5, rngs, 4, 2, 80),
    ):
        a, b = (jax.tree.leaves(nnx.jit(lambda m, x: m(x))(model, v))[0] for v in (x, short))
        np.testing.assert_allclose(a[:, :3], b[:, :3], atol=1e-4)


def test_tempo_and_pitch_change_apart():
    wave = 0.5 * np.sin(2 * np.pi * 0.05 * np.arange(8000))
    changed = speech._respoken(wave, tempo=0.8, pitch=1.2)
    assert len(changed) == pytest.approx(10_000, rel=0.03)
    assert np.abs(np.fft.rfft(changed)).argmax() / len(changed) == pytest.approx(0.06, rel=0.02)


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_the_encoder_matches_transformers(kind, tmp_path):
    transformers = pytest.importorskip("transformers")
    from experiments.encoder_parity import both_logits

    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2, "vocab_size": 30}
    config = transformers.AutoConfig.for_model(
        kind, num_hidden_layers=2, initializer_range=0.5, **sizes
    )
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    x = {"ids": RNG.integers(2, 30, (2, 6)), "mask": np.arange(6) < np.array([[6], [3]])}
    np.testing.assert_allclose(*both_logits(tmp_path, x), atol=1e-5)


def test_sst2_skips_a_test_file_without_labels(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nfine\n")
    (tmp_path / "train.tsv").write_text('sentence\tlabel\n" fine \t1\n')
    (tmp_path / "dev.tsv").write_text("sentence\tlabel\n" + "dull\t0\n" * 20)
    (tmp_path / "test.tsv").write_text("index\tsentence\n0\tfine\n")
    splits = sst2.load(tmp_path, text.tokenizer(tmp_path))
    assert splits.train.x["ids"][0, :5].tolist() == [2, 1, 4, 3, 0]
    assert sum(len(part.y) for part in (splits.benign, splits.tuning, splits.reporting)) == 20


def test_forecasting_from_a_file_to_its_results(tmp_path, monkeypatch):
    months = np.arange(1200)
    series = np.sin(months[:, None] * np.pi / 6 + np.arange(8)) + RNG.normal(0, 0.1, (1200, 8))
    dates = [f"{1900 + m // 12}-{m % 12 + 1:02}" for m in months]
    lines = [",".join([date, *map(str, row)]) for date, row in zip(dates, series, strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(["month,a,b,c,d,e,f,g,h", *lines]))
    ordered = temperatures.load(tmp_path / "t.csv", in_time_order=True)
    np.testing.assert_array_equal(ordered.train.x[1:, -1, :1], ordered.train.y[:-1])

    monkeypatch.setitem(RECIPES, "paper", BARE_PAPER)
    monkeypatch.setitem(RECIPES, "fused", tj.FusedRecipe(budget=2))
    forecasting.forecasting(forecasting.Settings(data=tmp_path / "t.csv", work=tmp_path, inputs=64))
    results = json.loads((tmp_path / "results/forecasting-years/results.json").read_text())
    whole, part = (results["attacks"][f"FGSM 0.2{note}"] for note in ("", ", one column"))
    assert whole["median_distance"]["L-inf"] == 0.2
    assert part["success"]["count"] < whole["success"]["count"]
    caught = results["rejected"]["fused"]["BIM 0.2"][0]
    assert results["about"]["checkpoints"] == 25 and caught["count"] > 0.7 * caught["total"] > 30
