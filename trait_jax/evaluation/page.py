"""Renders a report as one HTML page with its figures inside."""

import base64
import io
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import jax
import jinja2
import numpy as np
from matplotlib.figure import Figure

from trait_jax.evaluation import plots

if TYPE_CHECKING:
    from trait_jax.evaluation.report import Outcome, Report

_EXAMPLES = 5


def _embedded(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _roc(report: "Report") -> str:
    figure = Figure((8, 3.6), layout="constrained")
    axes = figure.subplots()
    plots.draw_roc(axes, report.benign.scores, {n: o.scores for n, o in report.attacks.items()})
    if axes.lines:
        axes.legend(loc="lower right")
    return _embedded(figure)


def _details(benign: "Outcome", outcome: "Outcome") -> str:
    """Trajectories on the left; on the right, a row of caught inputs over a row of missed ones."""
    figure = Figure((9, 2.6), layout="constrained")
    halves: Any = figure.subfigures(1, 2, width_ratios=(2, 3))
    left, right = halves
    plots.draw_trajectories(left.subplots(), benign.trajectories, outcome.trajectories)
    inputs = max(jax.tree.leaves(outcome.inputs), key=np.size)
    usual = max(jax.tree.leaves(benign.inputs), key=np.size)
    for row, name, chosen in zip(
        right.subplots(2, _EXAMPLES),
        ("caught", "missed"),
        (outcome.rejected, ~outcome.rejected),
        strict=True,
    ):
        examples = inputs[chosen][:_EXAMPLES]
        for axes in row:
            axes.set(xticks=[], yticks=[], frame_on=False)
        row[0].set_ylabel(name if len(examples) else f"none {name}")
        for axes, example in zip(row, examples, strict=False):
            _draw_input(axes, example.astype(float), float(usual.min()), float(usual.max()))
    return _embedded(figure)


def _draw_input(axes: Any, values: np.ndarray, low: float, high: float) -> None:
    values = values.squeeze()
    if values.ndim == 3 and values.shape[0] == 3:
        values = np.moveaxis(values, 0, -1)
    if values.ndim == 2 or (values.ndim == 3 and values.shape[-1] == 3):
        axes.imshow(((values - low) / (high - low or 1)).clip(0, 1), cmap="gray", vmin=0, vmax=1)
    else:
        axes.plot(values.ravel(), linewidth=0.8)


def render(report: "Report") -> str:
    source = files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    shown = {name: outcome for name, outcome in report.attacks.items() if len(outcome.scores)}
    return jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
        report=report,
        data=report.to_dict(),
        roc=_roc(report),
        details={name: _details(report.benign, outcome) for name, outcome in shown.items()},
    )
