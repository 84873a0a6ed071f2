import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx

import trait_jax as tj
from experiments import ablation, adaptive, attackers, cifar10, compare, histories
from experiments.attack_rows import art, judged, victims
from experiments.image_rows import FURTHER, HELD_OUT
from experiments.models.images import MODELS
from experiments.training import Schedule, train
from tests.support import QUICK_PAPER, digits
from trait_jax.models import by_path
from trait_jax.recipes import RECIPES

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """Digits, enlarged and saved as CIFAR-10 would be."""
    folder = tmp_path_factory.mktemp("experiment")
    x, y = (np.concatenate(arrays) for arrays in zip(*digits(), strict=True))
    rng = np.random.default_rng(0)
    rows = rng.integers(len(x), size=2560)
    pixels = np.kron(x[rows], np.ones((1, 4, 4, 3))) * 40 + rng.normal(100, 1, (2560, 32, 32, 3))
    pixels, y = pixels.astype(np.uint8), y[rows]
    np.savez(
        folder / "c.npz",
        x_train=pixels[:2000],
        y_train=y[:2000],
        x_test=pixels[2000:],
        y_test=y[2000:],
    )
    return cifar10.Settings(
        data=folder / "c.npz", work=folder, width=4, epochs=4, inputs=12, extras=False
    )


@pytest.fixture(autouse=True)
def quick_recipes(monkeypatch):
    monkeypatch.setitem(RECIPES, "paper", QUICK_PAPER)
    monkeypatch.setitem(
        RECIPES, "fused", tj.FusedRecipe((tj.signals.margin,), (tj.signals.vote,), (), budget=2)
    )


def test_the_paper_preset_at_a_tiny_size_and_its_resumption(settings, monkeypatch, capsys):
    settings = replace(settings, preset="paper", width=2, epochs=3, rows=("FGSM 16/255",))
    cifar10.cifar10_experiment(settings)
    folder = settings.work / "results" / "cifar10-resnet18-ours"
    first = json.loads((folder / "results.json").read_text())
    assert first["about"]["model"] == "resnet18 of width 2" and first["about"]["checkpoints"] == 3
    successes = first["attacks"]["FGSM 16/255"]["success"]["count"]
    for recipe in ("paper", "fused"):
        rates = first["rejected"][recipe]["FGSM 16/255"]
        assert [rate["total"] for rate in rates] == [successes] * 3
        assert rates[0]["count"] <= rates[1]["count"] <= rates[2]["count"]
    assert "99.75" in capsys.readouterr().out
    assert {path.name for path in folder.glob("*.png")} == {
        "roc.png",
        "trajectories.png",
        "tsne.png",
    }

    monkeypatch.delattr(tj, "fit")
    monkeypatch.delattr(tj.attacks, "fgsm")
    cifar10.cifar10_experiment(settings)
    assert json.loads((folder / "results.json").read_text())["rejected"] == first["rejected"]


def test_vgg16_trains_the_same_way(settings):
    splits, history, _ = replace(settings, model="vgg16", width=2, epochs=2).prepare()
    assert history.outputs(splits.tuning.x[:3]).shape == (3, 2, 10)
    assert sum(name.endswith("kernel") for name in history.deployed) == 14


def test_the_shipped_history_refuses_other_data(settings):
    with pytest.raises(ValueError, match="--train"):
        replace(settings, width=None, epochs=None).prepare()
    assert cifar10.SHIPPED.stat().st_size < 20e6


def test_the_compact_file_keeps_the_target_whole(settings, tmp_path):
    splits, history, _ = settings.prepare()
    histories.write_compact(history, splits, tmp_path / "h.npz")
    compact = histories.read_compact(
        histories.network("cnn", splits, 1, 4), splits, tmp_path / "h.npz"
    )
    jax.tree.map(np.testing.assert_array_equal, compact.deployed, history.deployed)
    exact = history.outputs(splits.tuning.x)
    assert np.abs(compact.outputs(splits.tuning.x) - exact).mean() < 0.03 * exact.std()


def test_killed_training_resumes_to_the_same_weights(tmp_path):
    x, y = digits()[0]

    def run(folder, die_at=None):
        model, epochs = MODELS["cnn"](1, 10, nnx.Rngs(0), width=2), []

        def on_epoch(epoch, loss):
            epochs.append(epoch)
            if epoch == die_at:
                raise KeyboardInterrupt

        path = train(model, x, y, Schedule(3), tmp_path / folder, seed=0, on_epoch=on_epoch)
        return tj.History.from_orbax(path, model), epochs

    with pytest.raises(KeyboardInterrupt):
        run("killed", die_at=2)
    (resumed, epochs), (unbroken, _) = run("killed"), run("unbroken")
    assert epochs == [3]
    jax.tree.map(np.testing.assert_array_equal, resumed, unbroken)


@pytest.mark.parametrize("row", FURTHER + HELD_OUT, ids=lambda row: row.attack.name)
def test_the_further_attacks_give_8_bit_images_within_their_budgets(settings, row):
    splits, history, _ = settings.prepare()
    clean = victims(history, splits.tuning, 12)
    inputs = row.attack.inputs(history, clean, 0, settings.work)
    np.testing.assert_allclose(255 * inputs, np.round(255 * inputs), atol=1e-3)
    change = np.abs(inputs - clean.x)
    most = {
        "square": 8 / 255,
        "universal": 8 / 255,
        "recolour": 0.062,
        "gabor": 12 / 255,
        "transfer": 8 / 255,
        "sign_hunter": 8 / 255,
    }.get(row.attack.name, 1)
    pixels = {"few_pixels": 5, "patch": 36, "frame": 124, "scratches": 64}.get(
        row.attack.name, 1024
    )
    assert (
        change.max() <= most + 1e-6
        and (change > 1e-6).any(axis=-1).sum(axis=(1, 2)).max() <= pixels
    )
    assert row.attack.name == "hue" or judged(history, clean, inputs).success.count


def test_attackers_without_the_detector_aim_at_a_surrogate(settings):
    splits, history, _ = settings.prepare()
    known = adaptive.Settings(data=settings.data, work=settings.work, width=4, epochs=4)
    outputs = history.outputs(splits.tuning.x[:8])
    alone, retrained = (
        attackers.known_history(n, history, known).outputs(splits.tuning.x[:8]) for n in (1, 2)
    )
    np.testing.assert_allclose(alone, np.broadcast_to(outputs[:, -1:], outputs.shape), atol=1e-4)
    np.testing.assert_array_equal(retrained[:, -1], outputs[:, -1])
    assert np.abs(retrained[:, :-1] - outputs[:, :-1]).mean() > 0.05


def like(settings, module, **changes):
    shared = {"data": settings.data, "work": settings.work, "width": 4, "epochs": 4, "inputs": 12}
    return module.Settings(**shared | changes)


def results(settings, name):
    return json.loads((settings.work / "results" / name / "results.json").read_text())


def test_the_adaptive_experiment(settings):
    changes = {"attackers": (1,), "recipes": ("paper",), "eps": (1, 32), "curve_inputs": 12}
    adaptive.adaptive(like(settings, adaptive, **changes))
    found = results(settings, "adaptive")
    fooled, passed = (
        np.array([trial[key]["count"] for trial in found["trials"]]).reshape(2, 2)
        for key in ("fooled", "fooled and accepted")
    )
    # With only a surrogate to go by, a larger eps fools more, and may be rejected more too.
    assert (fooled[:, 0] <= fooled[:, 1]).all() and (passed <= fooled).all() and passed.all()
    strict, loose = (trial["success"]["count"] for trial in found["paper's setting"][:2])
    assert strict <= loose


def test_the_rivals_share_one_calibration(settings):
    compare.compare(like(settings, compare, rows=("PGD 8/255",), rival_epochs=2))
    rejected = results(settings, "compare")["rejected"]
    assert len(rejected) == 7
    for rates in rejected.values():
        strict, loose = rates["measured FRR"]
        assert strict["count"] <= loose["count"] < 0.15 * loose["total"]


def test_the_papers_ablation(settings, monkeypatch):
    few = {n: v for n, v in ablation._VARIANTS.items() if "neither" in n or "no auto" in n}
    monkeypatch.setattr(ablation, "_VARIANTS", few)
    ablation.ablation(like(settings, ablation, rows=("PGD 8/255",), keys=2))
    found = results(settings, "ablation")["each key"]
    assert found.keys() == few.keys()
    assert all(len(v["PGD 8/255"]) == 2 and max(v["measured FRR"]) < 8 for v in found.values())


@pytest.mark.parametrize("name", MODELS)
def test_the_pytorch_copy_gives_the_same_logits(name):
    torch = pytest.importorskip("torch")
    from experiments.models.pytorch import to_torch

    x = np.random.default_rng(0).random((4, 32, 32, 3), np.float32)
    model = MODELS[name](3, 10, nnx.Rngs(0), width=2)
    weights = {path: leaf + 0.05 for path, leaf in by_path(nnx.state(model)).items()}
    model = tj.History.from_params(model, [nnx.state(model), weights])
    copy = to_torch(model.apply.model(model.deployed))
    np.testing.assert_allclose(
        copy(torch.from_numpy(x).permute(0, 3, 1, 2)), model.target(x), rtol=1e-3, atol=1e-4
    )


def test_art_makes_the_same_fgsm(settings):
    pytest.importorskip("art")
    splits, history, _ = settings.prepare()
    clean = victims(history, splits.tuning, 12)
    theirs = art("FastGradientMethod", eps=0.03).inputs(history, clean, 0, settings.work)
    assert (
        np.isclose(theirs, tj.attacks.fgsm(history.target, *clean, 0.03).inputs, atol=1e-6).mean()
        > 0.99
    )


def test_the_readme_table_is_the_results_files():
    summary = (ROOT / "experiments/results/cifar10/results.md").read_text().split("## Summary")[1]
    table = [line for line in summary.splitlines() if line.startswith("|")]
    assert len(table) > 12 and "\n".join(table) in (ROOT / "README.md").read_text()
