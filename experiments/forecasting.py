"""Forecasting, the paper's section 6.1: `python -m experiments.forecasting --data FILE`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import trait_jax as tj
from experiments import histories
from experiments.attack_rows import Row, attack
from experiments.command import main
from experiments.data import temperatures
from experiments.models.recurrent import BayesianLSTM
from experiments.runner import Experiment, Sizes, run
from experiments.training import adamw
from trait_jax.models import Model

_CLAIMS = {"FGSM 0.2": (96.47, 96.85, 98.23), "BIM 0.2": (95.46, 96.07, 96.17)}


@dataclass(frozen=True, kw_only=True)
class Settings(Sizes):
    """Train a Bayesian LSTM for 500 epochs, attack it, run both recipes and the light rivals."""

    data: Path
    """A CSV file with a month, the series to forecast, and any further series."""
    split: Literal["years", "time"] = "years"
    """`years` deals whole years at random. `time` is the paper's split, in time order."""
    preset: Literal["default", "paper"] = "default"
    """`paper` keeps the checkpoint of every epoch, where the default keeps one in 20."""


def _through_columns(model: Model, columns: int, x: jax.Array) -> jax.Array:
    return model(jnp.where(jnp.arange(x.shape[-1]) < columns, x, jax.lax.stop_gradient(x)))


def targeted(
    history: tj.History, x: np.ndarray, y: np.ndarray, seed: int, by: str, eps: float, columns: int
) -> Any:
    """Towards the far end of the range, by changing the first `columns` columns."""
    model = jax.tree_util.Partial(_through_columns, history.target, columns)
    return getattr(tj.attacks, by)(
        model, x, y, eps, task=history.task, target=(y < 0.5) * 1.0
    ).inputs


def forecasting(settings: Settings) -> None:
    splits = temperatures.load(settings.data, in_time_order=settings.split == "time")
    features = splits.train.x.shape[-1]
    model = BayesianLSTM(features, nnx.Rngs(settings.seed))
    schedule = adamw(500, 1e-3, "regression", every=1 if settings.preset == "paper" else 20)
    task = tj.tasks.Regression(tolerance=0.04)
    history = histories.trained(model, splits, schedule, settings.seed, settings.work, task)
    cases = (
        (0.2, features, "", "common"),
        (0.05, features, "", "other"),
        (0.2, 1, ", one column", "other"),
    )
    rows = [
        Row(
            f"{by.upper()} {eps}{note}",
            group,
            attack("forecasting", "targeted", by=by, eps=eps, columns=n),
        )
        for eps, n, note, group in cases
        for by in ("fgsm", "bim")
    ]
    details: dict[str, Any] = {
        "rivals": ("disagreement", "squeezing"),
        "remarks": "Columns are scaled to 0..1. Fooled means moved by over 0.04.",
    }
    name, model_name = f"forecasting-{settings.split}", "Bayesian LSTM"
    run(
        Experiment(name, splits, history, model_name, rows, _CLAIMS, model_name, **details),
        settings,
    )


if __name__ == "__main__":
    main(forecasting, Settings)
