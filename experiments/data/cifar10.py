"""CIFAR-10 (Krizhevsky 2009), from an `.npz` file or either official archive."""

import hashlib
import pickle
import re
import tarfile
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from experiments.data.download import Source, download
from experiments.data.splits import Splits, images
from trait_jax import limits
from trait_jax.npz import read_numpy

SOURCE = Source(
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    170052171,
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
_KEYS = ("x_train", "y_train", "x_test", "y_test")
_BATCH = re.compile(r"(?:^|/)(data_batch_\d|test_batch)(\.bin)?$")
_HELD_OUT = Path(__file__).with_name("cifar10_held_out.npy")
"""One bit per training image, in the order of their SHA-256, set for the 5,000 held out."""


class _ArraysOnly(pickle.Unpickler):
    """The official Python archive is pickled. This builds NumPy arrays and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "ndarray": np.ndarray,
            "dtype": np.dtype,
            "_reconstruct": np.empty(0).__reduce__()[0],
        }
        if module.partition(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return allowed[name]


def _read_batch(file: IO[bytes], binary: bool) -> tuple[np.ndarray, np.ndarray]:
    if binary:
        records = np.frombuffer(file.read(), np.uint8).reshape(-1, 3073)
        pixels, labels = records[:, 1:], records[:, 0]
    else:
        batch = _ArraysOnly(file, encoding="latin1").load()
        pixels, labels = batch["data"], np.array(batch["labels"])
    return pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels


def _read(path: Path) -> list[np.ndarray]:
    if zipfile.is_zipfile(path):
        file = read_numpy(path, limits.INPUT_BYTES)
        return [file[key] for key in _KEYS]
    batches = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if (match := _BATCH.search(member.name)) and (stream := archive.extractfile(member)):
                batches[match[1]] = _read_batch(stream, binary=bool(match[2]))
    train = [batches[f"data_batch_{number}"] for number in range(1, 6)]
    return [*map(np.concatenate, zip(*train, strict=True)), *batches["test_batch"]]


def _held_out(pixels: np.ndarray) -> np.ndarray:
    """The same images whatever the file's order, so that the shipped history never saw them."""
    bits = np.unpackbits(np.load(_HELD_OUT)).astype(bool)
    order = np.argsort([hashlib.sha256(image.tobytes()).hexdigest() for image in pixels])
    return order[bits if len(pixels) == len(bits) else np.arange(len(pixels)) % 10 == 0]


def load(path: Path | None, downloads: Path) -> Splits:
    """45,000 images to train on, 4,000 benign, the first 3,000 test images to tune on."""
    path = path or download(SOURCE, downloads)
    try:
        x_train, y_train, x_test, y_test = _read(path)
    except (OSError, EOFError, KeyError, ValueError, tarfile.TarError, pickle.PickleError) as error:
        raise ValueError(
            f"Cannot read {path} as CIFAR-10 ({' '.join(str(error).split())}). Expected an "
            f"official .tar.gz archive, or an .npz file with {', '.join(_KEYS)}."
        ) from error
    for x, y in ((x_train, y_train), (x_test, y_test)):
        if x.dtype != np.uint8 or x.shape[1:] != (32, 32, 3) or y.size != len(x):
            raise ValueError(
                f"Expected uint8 images of shape (n, 32, 32, 3) and n labels in {path}, got "
                f"{x.dtype} {x.shape} and {y.shape}."
            )
    held_out = _held_out(x_train)
    kept, benign = np.setdiff1d(np.arange(len(x_train)), held_out), held_out[:4000]
    test, cut = images(x_test, y_test), min(3000, len(x_test) * 3 // 8)
    return Splits(
        "CIFAR-10",
        train=images(x_train[kept], y_train[kept]),
        benign=images(x_train[benign], y_train[benign]),
        tuning=test.rows(np.s_[:cut]),
        reporting=test.rows(np.s_[cut:]),
    )
