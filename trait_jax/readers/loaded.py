"""What a reader is told, and what it gives back."""

from dataclasses import dataclass

import numpy as np

from trait_jax.detector import Detector


@dataclass(frozen=True)
class Expected:
    """What the user said about a file, and the detector that it is meant for, if there is one yet.

    Attributes:
        array: Which array of an `.npz` file holds the inputs.
        label: Which array or column holds the labels.
        decimal: A CSV file's decimal mark, where its numbers leave that open.
    """

    detector: Detector | None = None
    array: str | None = None
    label: str | None = None
    decimal: str | None = None


@dataclass(frozen=True)
class Loaded:
    """Inputs, with whichever of labels, file names and column names the source has."""

    x: np.ndarray
    y: np.ndarray | None = None
    names: list[str] | None = None
    columns: tuple[str, ...] = ()
