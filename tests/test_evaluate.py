import json
import os
import shutil
import subprocess

import numpy as np
import pytest

import trait_jax as tj
from tests.support import mlp, mlp_params


def test_own_attacks_in_every_form_are_counted_alike(detector, history, x, y):
    result = tj.attacks.fgsm(history.target, x, y, 0.1)
    forms = {
        "array": result.inputs,
        "result": result,
        "of three": lambda model, x, y: tj.attacks.fgsm(model, x, y, 0.1),
        "of two": lambda x, y, eps=0.1: tj.attacks.fgsm(history.target, x, y, eps).inputs,
    }
    report = tj.evaluate(detector, x, y, attacks=forms)
    assert report.frr.count == detector(x).rejected.sum() and report.adaptive is None
    for outcome in report.attacks.values():
        assert (outcome.success.count, outcome.success.total) == (
            result.success.sum(),
            (~result.skipped).sum(),
        )
        assert outcome.detected.count == detector(result.inputs).rejected[result.success].sum()
    with pytest.raises(ValueError, match="'short' gives 5 inputs"):
        tj.evaluate(detector, x, y, attacks={"short": x[:5]})


def test_the_built_in_attacks_suit_a_regression_in_mixed_units():
    rng, units = np.random.default_rng(0), np.float32([1e-3, 1, 1e3, 5])
    checkpoints = [mlp_params(seed, 4, 1) for seed in range(4)]
    history = tj.History.from_params(lambda p, x: mlp(p, x / units), checkpoints, task="regression")
    benign, x = rng.normal(size=(2, 200, 4)) * units
    detector = tj.fit(
        history, benign, key=0, recipe=tj.PaperRecipe(autoencoder=False, svdd_steps=10)
    )
    report = tj.evaluate(detector, x, adaptive=False, key=0)
    assert report.tolerance == pytest.approx(0.04 * np.ptp(np.asarray(history.target(x))))
    assert (
        report.attacks["PGD"].success.value > 0.7
        and report.attacks["DeepFool"].success.value > 0.95
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(fused, history, x, y, tmp_path):
    name = '<script>document.title="run"</script> $\\x$'
    attacks = {name: tj.attacks.fgsm(history.target, x, y, 0.1), "harmless": x}
    report = tj.evaluate(fused, x, y, attacks=attacks)
    page = report.save(tmp_path)
    assert (
        json.loads((tmp_path / "report.json").read_text())["attacks"]["harmless"]["detected"][
            "rate"
        ]
        is None
    )

    drawn = "[...document.images].filter(image => image.naturalWidth).length"
    check = f"<script>onload = () => document.body.id = 'drawn' + {drawn}</script>"
    (tmp_path / "alone").mkdir()
    (tmp_path / "alone" / "page.html").write_text(page.read_text() + check)
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "dump-dom"]
    flags += ["disable-background-networking", "disable-component-update", "disable-sync"]
    flags += [f"user-data-dir={tmp_path / 'profile'}", "host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags),
        (tmp_path / "alone" / "page.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert 'id="drawn2"' in dom and "<title>Detector report</title>" in dom
    assert "&lt;script&gt;" in dom and f"{100 * report.attacks[name].detected.value:.1f}%" in dom


def test_attacks_aim_at_the_tolerance_that_judges_them():
    checkpoints = [np.float32([[1], [scale]]) for scale in (0.5, 0.8, 1)]
    history = tj.History.from_params(lambda w, x: x @ w, checkpoints, task="regression")
    x = np.random.default_rng(0).normal(size=(600, 2)).astype(np.float32)
    detector = tj.fit(history, x, key=0, recipe="disagreement")
    x[550:] *= 3  # Past the inputs that are attacked, and so widening only the tolerance.
    report = tj.evaluate(detector, x, adaptive=False, key=0)
    assert report.attacks["DeepFool"].success.value == 1
