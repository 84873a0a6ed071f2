"""The checkpoints of a training run, and how they are read and evaluated."""

from trait_jax.history.history import History

__all__ = ["History"]
