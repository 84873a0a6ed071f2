"""Turns the checkpoints of a training run into a detector of adversarial inputs."""

from trait_jax import attacks, tasks
from trait_jax.compiling import COMPILER_OPTIONS
from trait_jax.detector import Detector, Verdict, load
from trait_jax.evaluation.evaluate import evaluate
from trait_jax.evaluation.report import Report
from trait_jax.fitting import fit
from trait_jax.history import History
from trait_jax.imprints import synthetic_loss
from trait_jax.monitoring import Drift, drift
from trait_jax.recipes import FusedRecipe, PaperRecipe
from trait_jax.recipes.fused import Evidence, signals

__all__ = [
    "COMPILER_OPTIONS",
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
