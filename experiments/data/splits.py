"""The four disjoint parts of a data set."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Part(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    def rows(self, rows: slice | np.ndarray) -> "Part":
        return Part(self.x[rows], self.y[rows])


@dataclass(frozen=True)
class Splits:
    """`train` trains the model, `benign` fits and calibrates, `tuning` guides our choices."""

    name: str
    train: Part
    benign: Part
    tuning: Part
    reporting: Part


def images(pixels: np.ndarray, labels: np.ndarray) -> Part:
    """8-bit images, as floats in 0..1."""
    return Part(pixels.astype(np.float32) / 255, labels.reshape(-1).astype(np.int32))
