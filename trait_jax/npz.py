"""Reads NumPy files without pickles, and without trusting the sizes in their headers."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from trait_jax import limits

_DAMAGE = (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error)


def _read_array(file: IO[bytes], size: int) -> np.ndarray:
    npy = np.lib.format
    first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects; save plain arrays")
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"it is cut short: its header promises shape {shape}")
    file.seek(0)
    return npy.read_array(file)


def read_numpy(path: Path, limit: int) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file by name, or that of an `.npy` file under `"x"`."""
    try:
        if path.suffix.lower() == ".npy":
            limits.require(path.stat().st_size, limit, "it")
            with path.open("rb") as file:
                return {"x": _read_array(file, path.stat().st_size)}
        arrays = {}
        with zipfile.ZipFile(path) as archive:
            limits.require(sum(member.file_size for member in archive.infolist()), limit, "it")
            for member in archive.infolist():
                with archive.open(member) as stream:
                    arrays[member.filename.removesuffix(".npy")] = _read_array(
                        stream, member.file_size
                    )
        return arrays
    except _DAMAGE as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
