"""The paper's plots (trajectories, and t-SNE after each stage), and ROC curves."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

import trait_jax as tj
from experiments import report
from experiments.attack_rows import Row
from trait_jax.evaluation import plots

_POINTS = 500
_DPI = 90


def draw(
    folder: Path,
    paper: tj.Detector,
    rows: list[Row],
    sets: dict[str, np.ndarray],
    scores: dict[str, dict[str, np.ndarray]],
    seed: int,
) -> None:
    names = [row.name for row in rows if len(sets[row.name])]
    if not names:
        return
    _roc([row for row in rows if row.name in names], scores).savefig(folder / "roc.png", dpi=_DPI)
    # The paper draws FGSM. The first other row shows how much the picture depends on the attack.
    shown = sorted(names, key=lambda name: not name.startswith("FGSM"))[0]
    shown_too = [name for name in names if not name.startswith("FGSM")][:1]
    samples = {name: sets[name][:_POINTS] for name in (report.BENIGN, shown, *shown_too)}
    losses = {name: np.asarray(tj.synthetic_loss(paper.history, x)) for name, x in samples.items()}
    _trajectories(losses).savefig(folder / "trajectories.png", dpi=_DPI)
    stages = [paper.features(samples[name]) for name in (report.BENIGN, shown)]
    _tsne(*stages, attack=shown, seed=seed).savefig(folder / "tsne.png", dpi=_DPI)


def _roc(rows: list[Row], scores: dict[str, dict[str, np.ndarray]]) -> Figure:
    groups = list(dict.fromkeys(row.group for row in rows))
    figure = Figure((12, 3.6 * len(groups)), layout="constrained")
    for line, group in zip(
        figure.subplots(len(groups), len(scores), squeeze=False), groups, strict=True
    ):
        for axes, (recipe, own) in zip(line, scores.items(), strict=True):
            plots.draw_roc(
                axes, own[report.BENIGN], {r.name: own[r.name] for r in rows if r.group == group}
            )
            axes.set_title(f"{recipe} recipe, {group} rows")
        line[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
    return figure


def _trajectories(losses: dict[str, np.ndarray]) -> Figure:
    attacks = [name for name in losses if name != report.BENIGN]
    figure = Figure((5.5 * len(attacks), 3.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(attacks), squeeze=False)[0], attacks, strict=True):
        plots.draw_trajectories(axes, losses[report.BENIGN], losses[name])
        axes.set_title(f"{name}: median and middle 80%")
    return figure


def _tsne(benign: dict, adversarial: dict, *, attack: str, seed: int) -> Figure:
    figure = Figure((12, 4), layout="constrained")
    for axes, stage in zip(
        figure.subplots(1, 3), ("trajectory", "embedding", "spectrum"), strict=True
    ):
        both = np.concatenate([benign[stage], adversarial[stage]])
        points = TSNE(perplexity=min(30, len(both) / 3), random_state=seed).fit_transform(both)
        first, second = np.split(points, [len(benign[stage])])
        axes.scatter(*first.T, s=6, color=plots.BENIGN, label="benign")
        axes.scatter(*second.T, s=6, color=plots.ADVERSARIAL, label=attack)
        axes.set(title=f"t-SNE of the {stage}", xticks=[], yticks=[])
    axes.legend()
    return figure
