"""STL-10 and Tiny ImageNet, on ResNet18: `python -m experiments.larger_images --data FOLDER`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from experiments import histories
from experiments.command import main
from experiments.data import pictures
from experiments.image_rows import TABLE_I
from experiments.runner import Experiment, Sizes, run
from experiments.training import Schedule

_TINY_CLAIMS = {"FGSM 8/255": (96.60, 97.45, 97.70), "BIM 8/255": (96.15, 96.54, 97.12)}


@dataclass(frozen=True, kw_only=True)
class Settings(Sizes):
    """Train on larger images, attack the model, and run both recipes and the light rivals."""

    data: Path
    """The stl10_binary folder, or the tiny-imagenet-200 one."""
    preset: Literal["default", "paper"] = "default"
    """`paper` is ResNet18 for 120 or 200 epochs, and needs a GPU. The default is the small CNN."""


def larger_images(settings: Settings) -> None:
    if (settings.data / "wnids.txt").exists():
        name, parts, epochs = "Tiny ImageNet", pictures.tiny_imagenet(settings.data), 200
        rows, claims = [row for row in TABLE_I if row.name in _TINY_CLAIMS], _TINY_CLAIMS
    else:
        name, parts, epochs, rows, claims = (
            "STL-10",
            pictures.stl10(settings.data),
            120,
            TABLE_I,
            {},
        )
    splits = pictures.split(name, *parts, held_out=0, benign=0.4)
    architecture, width, schedule = "cnn", 16, Schedule(10, shift=4)
    if settings.preset == "paper":
        architecture, width, schedule = "resnet18", 64, Schedule(epochs, 128, 0.1, shift=8)
    model = histories.network(architecture, splits, settings.seed, width)
    history = histories.trained(model, splits, schedule, settings.seed, settings.work)
    folder, rivals = name.lower().replace(" ", "-"), ("margin", "disagreement", "squeezing")
    run(
        Experiment(folder, splits, history, architecture, rows, claims, "ResNet18", rivals),
        settings,
    )


if __name__ == "__main__":
    main(larger_images, Settings)
