"""The other image sets, each in its published format or as an `.npz` file."""

import csv
from collections.abc import Callable
from functools import wraps
from pathlib import Path

import numpy as np
from PIL import Image

from experiments.data.splits import Part, Splits, images
from trait_jax import limits
from trait_jax.npz import read_numpy

Reader = Callable[[Path], tuple[Part, Part]]


def _reader(read: Reader) -> Reader:
    """Adds `.npz` files with x_train, y_train, x_test and y_test, and a clear error."""

    @wraps(read)
    def guarded(path: Path) -> tuple[Part, Part]:
        try:
            if path.suffix != ".npz":
                return read(path)
            file = read_numpy(path, limits.INPUT_BYTES)
            return images(file["x_train"], file["y_train"]), images(file["x_test"], file["y_test"])
        except (OSError, KeyError, ValueError) as error:
            raise ValueError(f"Cannot read {path}: {error!r}. Expected {read.__doc__}") from error

    return guarded


def _open(paths: list[Path], side: int) -> np.ndarray:
    return np.stack([np.asarray(Image.open(p).convert("RGB").resize((side, side))) for p in paths])


@_reader
def cifar100(folder: Path) -> tuple[Part, Part]:
    """the folder of CIFAR-100's binary version (Krizhevsky 2009)."""

    def part(name: str) -> Part:
        records = np.fromfile(folder / f"{name}.bin", np.uint8).reshape(-1, 3074)
        return images(records[:, 2:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 1])

    return part("train"), part("test")


@_reader
def stl10(folder: Path) -> tuple[Part, Part]:
    """the folder of STL-10's binary version (Coates et al. 2011)."""

    def part(name: str) -> Part:
        pixels, labels = (np.fromfile(folder / f"{name}_{kind}.bin", np.uint8) for kind in "Xy")
        return images(pixels.reshape(-1, 3, 96, 96).transpose(0, 3, 2, 1), labels - 1)

    return part("train"), part("test")


@_reader
def tiny_imagenet(folder: Path) -> tuple[Part, Part]:
    """the unpacked tiny-imagenet-200 folder (Le and Yang 2015)."""
    classes = sorted((folder / "wnids.txt").read_text().split())
    train = [(path, path.parts[-3]) for path in sorted(folder.glob("train/*/images/*.JPEG"))]
    lines = map(str.split, (folder / "val" / "val_annotations.txt").read_text().splitlines())
    test = [(folder / "val" / "images" / name, label) for name, label, *_ in lines]

    def part(pairs: list[tuple[Path, str]]) -> Part:
        labels = np.array([classes.index(label) for _, label in pairs])
        return images(_open([path for path, _ in pairs], 64), labels)

    return part(train), part(test)


@_reader
def appa_real(folder: Path) -> tuple[Part, Part]:
    """the unpacked appa-real-release folder (Agustsson et al. 2017)."""

    def part(*names: str) -> Part:
        paths, ages = [], []
        for name in names:
            for row in csv.DictReader((folder / f"gt_avg_{name}.csv").read_text().splitlines()):
                paths.append(folder / name / f"{row['file_name']}_face.jpg")
                ages.append(int(row["real_age"]))
        return images(_open(paths, 224), np.array(ages))

    return part("train"), part("valid", "test")


def split(name: str, train: Part, test: Part, held_out: float, benign: float) -> Splits:
    """The benign inputs are a share `held_out` of `train`, and a share `benign` of `test`."""
    rng = np.random.default_rng(0)
    withheld, fits = rng.random(len(train.y)) < held_out, rng.random(len(test.y)) < benign
    pool = Part(*map(np.concatenate, zip(train.rows(withheld), test.rows(fits), strict=True)))
    return Splits(name, train.rows(~withheld), pool, test.rows(np.s_[:0]), test.rows(~fits))
