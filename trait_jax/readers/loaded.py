"""What a reader is told, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from trait_jax.arrays import PyTree
from trait_jax.detector import Detector
from trait_jax.models import by_path


@dataclass(frozen=True)
class Expected:
    """What the user said about a file, and the detector that it is meant for, if there is one yet.

    Attributes:
        array: Which array of an `.npz` file holds the inputs, or several with commas between.
        label: Which array or column holds the labels.
        decimal: A CSV file's decimal mark, where its numbers leave that open.
    """

    detector: Detector | None = None
    array: str | None = None
    label: str | None = None
    decimal: str | None = None

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """Examples of the arrays that the detector takes, by name. A lone one is named `""`."""
        return by_path(jax.device_get(self.detector.probe)) if self.detector else {}

    def arranged(self, arrays: Sequence[np.ndarray]) -> PyTree:
        """One for each of `arrays`, in the container that the detector takes."""
        assert self.detector is not None
        return jax.tree.unflatten(jax.tree.structure(self.detector.probe), arrays)


@dataclass(frozen=True)
class Loaded:
    """Inputs, with whichever of labels, file names and column names the source has."""

    x: PyTree
    y: np.ndarray | None = None
    names: list[str] | None = None
    columns: tuple[str, ...] = ()
