"""Turns the checkpoints of a training run into a detector of adversarial inputs."""

from trait_jax import attacks, tasks
from trait_jax.detector import Detector, Verdict, fit, load
from trait_jax.evaluation.evaluate import evaluate
from trait_jax.evaluation.report import Report
from trait_jax.history import History
from trait_jax.imprints import synthetic_loss
from trait_jax.monitoring import Drift, drift
from trait_jax.recipes import FusedRecipe, PaperRecipe
from trait_jax.recipes.fused import Evidence, signals

__all__ = [
    "Detector",
    "Drift",
    "Evidence",
    "FusedRecipe",
    "History",
    "PaperRecipe",
    "Report",
    "Verdict",
    "attacks",
    "drift",
    "evaluate",
    "fit",
    "load",
    "signals",
    "synthetic_loss",
    "tasks",
]
