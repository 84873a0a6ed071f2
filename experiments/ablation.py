"""The paper's own ablations of its recipe: `python -m experiments.ablation`."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

import trait_jax as tj
from experiments.attack_rows import correct
from experiments.cifar10 import Victim
from experiments.command import main, provenance, publish, say, table
from experiments.histories import cached_outputs
from experiments.image_rows import TABLE_I
from experiments.runner import Sizes, attack_all
from trait_jax import calibration
from trait_jax.imprints import imprint

_ROWS = ("BIM 8/255", "FGSM 8/255", "PGD 8/255", "DeepFool", "JSMA")
_VARIANTS: dict[str, tuple[dict[str, Any], str]] = {
    "The whole recipe": ({}, "BIM 97.94, FGSM 98.31, PGD 97.45"),
    "Table IV: no autoencoder": ({"autoencoder": False}, "BIM 87.43"),
    "Table IV: no FFT": ({"fft": False}, "BIM 43.20"),
    "Table IV: neither": ({"autoencoder": False, "fft": False}, "BIM 9.32"),
    "Table III: the first 10 checkpoints": ({"first": 10}, "FGSM 95.88, PGD 95.07"),
    "Table III: the first 20": ({"first": 20}, "FGSM 96.11, PGD 95.18"),
    "Softmax imprint": ({"imprint": "softmax"}, "FGSM 99.40"),
    "Loss between neighbours": ({"imprint": "neighbours"}, "FGSM 98.57, PGD 98.15 (VGG16)"),
}


@dataclass(frozen=True)
class Settings(Sizes, Victim):
    """Detection at 1% FRR by variants of the paper's recipe, beside the paper's claims."""

    keys: int = 3
    """Fits of each variant. The key can matter more than the variant."""
    encoder_epochs: int = tj.PaperRecipe.epochs


def ablation(settings: Settings) -> None:
    splits, history, model = settings.prepare()
    rows = [row for row in TABLE_I if row.name in (settings.rows or _ROWS)]
    sets = {n: a.inputs for n, a in attack_all(history, splits.reporting, rows, settings).items()}
    sets |= {"measured FRR": splits.reporting.x, "benign": splits.benign.x}
    outputs = {n: cached_outputs(history, x, settings.work / "cache") for n, x in sets.items()}
    benign, rng = outputs.pop("benign"), np.random.default_rng(settings.seed)
    to_fit, to_calibrate = calibration.split(splits.benign.x, rng, len(benign))
    to_fit = to_fit[correct(history, splits.benign)[to_fit]]

    def rejected(recipe: tj.PaperRecipe, seed: int) -> list[float]:
        kept = history.keep(range(min(recipe.first or len(history), len(history) - 1)))
        columns, key = [*range(len(kept) - 1), -1], jax.random.key(seed)
        trajectories = imprint(kept, benign[to_fit][:, columns], recipe.imprint)
        if (shared := (replace(recipe, fft=True), seed)) not in fronts:
            fronts[shared] = recipe.fit_intensifier(trajectories, key)
        scorer = recipe.fit_scorer(replace(fronts[shared], fft=recipe.fft), trajectories, key)
        every = np.concatenate([benign[to_calibrate], *outputs.values()])
        scores = np.asarray(scorer.read_outputs(kept, every[:, columns]).score)
        first, *rest = np.split(scores, np.cumsum([len(to_calibrate), *map(len, outputs.values())]))
        threshold = float(calibration.threshold(first, 0.01))
        return [round(100 * float(np.mean(part > threshold)), 1) for part in rest[:-1]]

    fronts: dict[Any, Any] = {}
    trials, lines = {}, []
    for name, (changes, claim) in _VARIANTS.items():
        say(name)
        recipe = tj.PaperRecipe(epochs=settings.encoder_epochs, **changes)
        each = np.array([rejected(recipe, settings.seed + k) for k in range(settings.keys)]).T
        trials[name] = dict(zip(outputs, each.tolist(), strict=True))
        lines.append([name, *(f"{v.mean():.1f} ({v.min()}-{v.max()})" for v in each), claim])
    counts = {name: len(x) for name, x in outputs.items()}
    text = (
        f"# Ablations of the paper's recipe\n\n{model}; {len(history)} checkpoints. % rejected "
        f"at 1% FRR: the mean over {settings.keys} keys, and their range. A column says how "
        "many inputs it counts. The claims are for ResNet18 with 104 checkpoints.\n\n"
    ) + table(["variant", *(f"{n} ({c})" for n, c in counts.items()), "paper's claim"], lines)
    results = {"about": provenance(settings), "counts": counts, "each key": trials}
    publish(settings.folder("ablation"), results, text)


if __name__ == "__main__":
    main(ablation, Settings)
