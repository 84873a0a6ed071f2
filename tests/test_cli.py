import csv
import io
import json
import shlex

import numpy as np
import pytest
import soundfile
from PIL import Image

import trait_jax as tj
from tests.support import digit_checkpoints, mlp
from trait_jax.cli import main

MODEL = "--model tests.support:mlp"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    for step, checkpoint in enumerate(digit_checkpoints(), 1):
        np.savez(tmp_path / "run" / f"epoch_{step}", **checkpoint)

    def run(command):
        main(shlex.split(command))
        return capsys.readouterr()

    return run


def verdicts(output):
    return list(csv.DictReader(io.StringIO(output.out)))


def write_csv(path, x, order):
    header = ",".join(f"pixel {index}" for index in order)
    np.savetxt(path, x.reshape(len(x), -1)[:, order], delimiter=",", header=header, comments="")


def test_fit_then_score_matches_the_library_and_columns_go_by_name(run, benign, x):
    write_csv("benign.csv", benign, np.arange(64))
    write_csv("inputs.csv", x, np.arange(64)[::-1])
    said = run(
        f"fit --checkpoints run {MODEL} --benign benign.csv --out d --frr 0.05 --target -2 --seed 0"
    )
    assert not said.out and "target: step 11" in said.err and "Classification" in said.err
    rows = verdicts(run(f"score --detector d {MODEL} --inputs inputs.csv"))
    expected = tj.load("d", mlp)(x.reshape(-1, 64))
    assert [row["rejected"] for row in rows] == [str(int(flag)) for flag in expected.rejected]
    np.testing.assert_allclose([float(row["score"]) for row in rows], expected.score, rtol=1e-5)
    assert [int(row["prediction"]) for row in rows] == mlp(digit_checkpoints()[-2], x).argmax(
        1
    ).tolist()


def test_a_folder_of_images_whose_names_stay_text(run, fused, x, tmp_path):
    fused.save("d")
    (tmp_path / "images").mkdir()
    for name, image in zip(("=1+1.png", 'a,"b.png'), x, strict=False):
        Image.fromarray(np.round(255 * image[..., 0]).astype(np.uint8)).convert("RGB").save(
            tmp_path / "images" / name
        )
    rows = verdicts(run(f"score --detector d {MODEL} --inputs images"))
    assert [row["input"] for row in rows] == ["'=1+1.png", 'a,"b.png']
    np.testing.assert_allclose([float(row["score"]) for row in rows], fused.score(x[:2]), rtol=1e-3)


def test_evaluate_writes_a_report(run, fused, x, y, tmp_path):
    fused.save("d")
    np.savez("test", x=x[:64], y=y[:64])
    assert "FGSM" in run(f"evaluate --detector d {MODEL} --inputs test.npz --out r --seed 0").out
    report = json.loads((tmp_path / "r" / "report.json").read_text())
    assert report["measured_frr"]["count"] == fused(x[:64]).rejected.sum()
    assert (
        report["attacks"]["PGD"]["success"]["rate"]
        > 0.8
        < report["attacks"]["PGD"]["detected"]["rate"]
    )
    assert report["adaptive"]["fooled_and_accepted"]["count"] > 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required"),
        (f"fit --checkpoints typo {MODEL} --benign x.npy --out new", "no checkpoint directory"),
        (f"fit --checkpoints run {MODEL} --benign x.npy --out run", "Will not save"),
        (f"fit --checkpoints run {MODEL} --benign x.npy --out new --frr 0.0001", "19998"),
        (f"fit --checkpoints run {MODEL} --benign x.npy --out new --frr many", "--frr"),
        (f"fit --checkpoints run {MODEL} --benign wide.npy --out new", "model function fails"),
        ("score --detector d --model nowhere:apply --inputs x.npy", "Cannot import"),
        ("score --detector d --model tests.support --inputs x.npy", "MODULE:NAME"),
        (f"score --detector run {MODEL} --inputs x.npy", "not a folder saved"),
        (f"score --detector d {MODEL} --inputs typo.npy", "no file"),
        (f"score --detector d {MODEL} --inputs wide.npy", "(batch, 8, 8, 1)"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_code_2(run, paper, x, capsys, tmp_path, command, message):
    paper.save("d")
    np.save("x", x)
    np.save("wide", np.zeros((300, 9, 9), np.float32))
    with pytest.raises(SystemExit) as exit:
        run(command)
    said = capsys.readouterr()
    assert exit.value.code == 2 and not said.out and not (tmp_path / "new").exists()
    assert (
        said.err.splitlines()[-1].startswith("trait-jax: error:")
        and message in said.err.splitlines()[-1]
    )


def loudness(params, x):
    wave, marker = (x["wave"], x["mask"]) if isinstance(x, dict) else x
    count = marker.sum(axis=1) if marker.ndim == 2 else marker
    return (abs(wave).sum(axis=1) / count)[:, None] * params["w"] + params["b"]


def test_sound_of_many_lengths_from_a_folder_or_from_arrays(run, tmp_path):
    rng, model = np.random.default_rng(0), "--model tests.test_cli:loudness"
    lengths = rng.integers(50, 200, 40)
    mask = np.arange(lengths.max()) < lengths[:, None]
    wave = (rng.uniform(-1, 1, mask.shape) * rng.random((40, 1)) * mask).astype(np.float32)
    for folder in ("clips", "steps"):
        (tmp_path / folder).mkdir()
    for index, (row, n) in enumerate(zip(wave, lengths, strict=True)):
        soundfile.write(f"clips/{index}.wav", row[:n], 8000, "FLOAT")
    for step in range(3):
        np.savez(f"steps/{step}", w=np.float32([step, -9]), b=np.float32([0, 2]))
    np.savez("arrays", wave=wave, mask=mask, y=np.zeros(40))

    def scores(inputs):
        rows = verdicts(run(f"score --detector d {model} --inputs {inputs}"))
        return [float(row["score"]) for row in rows]

    expected = -np.ptp(loudness(np.load("steps/2.npz"), (wave, lengths)), axis=1)
    for benign in ("clips", "arrays.npz --array wave,mask"):
        run(f"fit --checkpoints steps {model} --benign {benign} --out d --frr 0.2 --recipe margin")
        np.testing.assert_allclose([scores("clips"), scores("arrays.npz")], [expected] * 2, 1e-4)
    history = tj.History.from_orbax("steps", loudness)
    tj.fit(history, (wave, lengths), 0.2, recipe="margin").save("d")
    np.testing.assert_allclose(scores("clips"), expected, 1e-4)
    with pytest.raises(SystemExit):
        scores("arrays.npz")
