"""A synthetic table of 60 correlated columns, with an MLP: `python -m experiments.tables`."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from flax import nnx

import trait_jax as tj
from experiments import histories
from experiments.attack_rows import Row, attack
from experiments.command import main
from experiments.data.splits import Part, Splits
from experiments.runner import Experiment, Sizes, run
from experiments.training import adamw
from trait_jax.models import Model

_COLUMNS, _FACTORS, _ROWS = 60, 12, 8000
_UNITS = 10.0 ** np.resize(np.arange(-2, 4, dtype=np.float32), _COLUMNS)
"""Each column's standard deviation."""

_GRID = np.resize(np.array([0.01, 0.1, 0.25, 0.02, 0.5], np.float32), _COLUMNS) * _UNITS


@dataclass(frozen=True)
class Settings(Sizes):
    """Train an MLP, attack it, and run both recipes and the light rivals on 800 benign rows."""

    task: Literal["classification", "regression"] = "classification"
    inputs: int = 500


def _on_grid(x: Any) -> np.ndarray:
    return (np.round(np.asarray(x) / _GRID) * _GRID).astype(np.float32)


def _table(task: str, seed: int) -> Splits:
    """Twelve factors explain about 80% of each column's variance, and decide the label."""
    rng = np.random.default_rng(seed)
    factors, loadings = rng.normal(size=(_ROWS, _FACTORS)), rng.normal(size=(_FACTORS, _COLUMNS))
    x = factors @ loadings / _FACTORS**0.5 + 0.5 * rng.normal(size=(_ROWS, _COLUMNS))
    scores = np.tanh(factors @ rng.normal(size=(_FACTORS, 16)) / 3) @ rng.normal(size=(16, 4))
    y = (
        scores[:, :1].astype(np.float32)
        if task == "regression"
        else scores.argmax(1).astype(np.int32)
    )
    whole = Part(_on_grid(x / x.std(axis=0) * _UNITS), y)
    return Splits.dealt("Synthetic table", whole, np.arange(_ROWS) / _ROWS, (0.5, 0.6, 0.7))


def _standardised(x: jax.Array) -> jax.Array:
    return x / _UNITS


def _in_deviations(model: Model, x: jax.Array) -> jax.Array:
    return model(x * _UNITS)


def rounded(
    history: tj.History, x: np.ndarray, y: np.ndarray, seed: int, by: str, eps: float
) -> Any:
    """`eps` is in each column's standard deviations, and the result is on each column's grid."""
    model = jax.tree_util.Partial(_in_deviations, history.target)
    options = {"bounds": None, "task": history.task, "key": seed}
    return _on_grid(getattr(tj.attacks, by)(model, x / _UNITS, y, eps, **options).inputs * _UNITS)


def tables(settings: Settings) -> None:
    splits, rngs = _table(settings.task, settings.seed), nnx.Rngs(settings.seed)
    regression = settings.task == "regression"
    layers = [
        nnx.Linear(*shape, rngs=rngs)
        for shape in ((_COLUMNS, 128), (128, 64), (64, 1 if regression else 4))
    ]
    model = nnx.Sequential(_standardised, layers[0], nnx.relu, layers[1], nnx.relu, layers[2])
    task = tj.tasks.Regression(0.04 * float(np.ptp(splits.train.y))) if regression else None
    schedule = adamw(20, 1e-3, settings.task)
    history = histories.trained(model, splits, schedule, settings.seed, settings.work, task)
    rows = [
        Row(f"{by.upper()} {eps} sd", group, attack("tables", "rounded", by=by, eps=eps))
        for eps, group in ((1.0, "common"), (0.3, "other"))
        for by in ("fgsm", "pgd")
    ]
    rivals = ("margin", "disagreement", "squeezing")[regression:]
    remarks = (
        "eps is in each column's standard deviations. Attacks are rounded to each column's grid."
    )
    name = f"table-{settings.task}"
    run(Experiment(name, splits, history, "MLP", rows, rivals=rivals, remarks=remarks), settings)


if __name__ == "__main__":
    main(tables, Settings)
