"""The four disjoint parts of a data set."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trait_jax.arrays import PyTree, take


class Part(NamedTuple):
    x: PyTree
    y: np.ndarray

    def rows(self, rows: slice | np.ndarray) -> "Part":
        return take(self, rows)


@dataclass(frozen=True)
class Splits:
    """`train` trains the model, `benign` fits and calibrates, `tuning` guides our choices."""

    name: str
    train: Part
    benign: Part
    tuning: Part
    reporting: Part

    @classmethod
    def dealt(cls, name: str, whole: Part, places: np.ndarray, cuts: tuple[float, ...]) -> "Splits":
        """Rows go to the four parts by where their `places`, in 0..1, fall among three cuts."""
        parts = [whole.rows(np.digitize(places, cuts) == index) for index in range(4)]
        if not all(len(parts[index].y) for index in (0, 1, 3)):
            raise ValueError(f"There is too little data to split {name}.")
        return cls(name, *parts)


def padded(rows: list[np.ndarray], name: str, length: int, fill: int = 0) -> dict[str, np.ndarray]:
    """Rows of any length, cut or padded to one, with their mask."""
    mask = np.arange(length) < np.array(list(map(len, rows)))[:, None]
    values = np.full(mask.shape, fill, rows[0].dtype)
    values[mask] = np.concatenate([row[:length] for row in rows])
    return {name: values, "mask": mask}


def images(pixels: np.ndarray, labels: np.ndarray) -> Part:
    """8-bit images, as floats in 0..1."""
    return Part(pixels.astype(np.float32) / 255, labels.reshape(-1).astype(np.int32))
