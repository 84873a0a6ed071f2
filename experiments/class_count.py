"""The paper's section 9.3, on classes: `python -m experiments.class_count --data PATH`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from experiments import histories
from experiments.command import main
from experiments.data import pictures
from experiments.image_rows import TABLE_I
from experiments.runner import Experiment, Sizes, run
from experiments.training import Schedule

_ROWS = [replace(row, group="common") for row in TABLE_I if row.name in ("FGSM 8/255", "BIM 8/255")]


@dataclass(frozen=True, kw_only=True)
class Settings(Sizes):
    """Train on the first few CIFAR-100 classes, and run both recipes and the light rivals."""

    data: Path
    """CIFAR-100's binary folder, or an .npz file with x_train, y_train, x_test and y_test."""
    preset: Literal["default", "paper"] = "default"
    """`paper` is VGG16 for 130 epochs on 20 to 100 classes, and needs a GPU."""
    classes: tuple[int, ...] = ()
    """By default 5, 10 and 20."""
    inputs: int = 500


def class_count(settings: Settings) -> None:
    parts, paper = pictures.cifar100(settings.data), settings.preset == "paper"
    for classes in settings.classes or ((20, 40, 60, 80, 100) if paper else (5, 10, 20)):
        if not 1 < classes <= parts[0].y.max() + 1:
            raise ValueError(f"Cannot take {classes} of the {parts[0].y.max() + 1} classes.")
        train, test = (part.rows(part.y < classes) for part in parts)
        splits = pictures.split(
            f"CIFAR-100, {classes} classes", train, test, held_out=0.3, benign=0
        )
        name, width, schedule = (
            ("vgg16", 64, Schedule(130, 128, 0.1)) if paper else ("cnn", 16, Schedule(20))
        )
        model = histories.network(name, splits, settings.seed, width)
        history = histories.trained(model, splits, schedule, settings.seed, settings.work)
        experiment = Experiment(
            f"classes-{classes}",
            splits,
            history,
            f"{name} of width {width}",
            _ROWS,
            rivals=("margin", "disagreement", "squeezing"),
            remarks="The paper claims over 98 for 20 to 100 classes.",
        )
        run(experiment, replace(settings, out=settings.out and settings.out / str(classes)))


if __name__ == "__main__":
    main(class_count, Settings)
