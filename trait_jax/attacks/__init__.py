"""Evasion attacks on any JAX function of a batch, or on an NNX model.

Each is called as `attack(model, x, y, ...)`, accepts the keywords of `Options`, and returns an
`AttackResult`. They also work under `jit`. A new attack is a `Search` handed to `run`.
"""

from trait_jax.attacks import text
from trait_jax.attacks._boundary import boundary
from trait_jax.attacks._carlini_wagner import carlini_wagner
from trait_jax.attacks._deepfool import deepfool
from trait_jax.attacks._evade import evade
from trait_jax.attacks._gradient import bim, fgsm, pgd
from trait_jax.attacks._jsma import jsma
from trait_jax.attacks._problem import Problem, Search, State
from trait_jax.attacks._run import AttackResult, Options, run
from trait_jax.attacks._trajectory_matching import trajectory_matching

__all__ = [
    "AttackResult",
    "Options",
    "Problem",
    "Search",
    "State",
    "bim",
    "boundary",
    "carlini_wagner",
    "deepfool",
    "evade",
    "fgsm",
    "jsma",
    "pgd",
    "run",
    "text",
    "trajectory_matching",
]
