"""Draws on Matplotlib axes that the caller owns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trait_jax.evaluation.metrics import roc

BENIGN, ADVERSARIAL = "cornflowerblue", "salmon"


def draw_trajectories(axes: Any, benign: np.ndarray, adversarial: np.ndarray) -> None:
    """The median synthetic loss at each checkpoint, inside the band of the middle 80%."""
    for name, losses, colour in (
        ("benign", benign, BENIGN),
        ("adversarial", adversarial, ADVERSARIAL),
    ):
        if len(losses):
            low, middle, high = np.percentile(losses, [10, 50, 90], axis=0)
            checkpoints = np.arange(1, len(middle) + 1)
            axes.fill_between(checkpoints, low, high, color=colour, alpha=0.3, linewidth=0)
            axes.plot(checkpoints, middle, color=colour, label=name)
    axes.set(xlabel="checkpoint", ylabel="synthetic loss")
    axes.legend()


def draw_roc(axes: Any, benign: np.ndarray, adversarial: Mapping[str, np.ndarray]) -> None:
    """One curve per attack, on a logarithmic axis, since only low rates are of use."""
    for index, (name, scores) in enumerate(adversarial.items()):
        if len(scores):
            rejected, detected = roc(benign, scores)
            style = ("-", "--", ":")[index // 10 % 3]
            label = name.replace("$", r"\$")
            axes.step(
                100 * rejected, 100 * detected, style, where="post", label=label, linewidth=1.2
            )
    axes.set(xscale="log", xlim=(min(10, 100 / len(benign)), 100), ylim=(0, 101))
    axes.set(xlabel="benign inputs rejected (%)", ylabel="attacks detected (%)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
