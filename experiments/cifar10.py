"""The paper's Table I on CIFAR-10: `python -m experiments.cifar10`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import trait_jax as tj
from experiments import claims, histories
from experiments.command import Common, main
from experiments.data import cifar10
from experiments.data.splits import Splits
from experiments.image_rows import FAINT, FURTHER, HELD_OUT, TABLE_I
from experiments.runner import Experiment, RunSettings, run
from experiments.training import Schedule

SHIPPED = Path(__file__).parents[1] / "checkpoints" / "cifar10-cnn.npz"
_PAPER_EPOCHS = {"resnet18": 104, "vgg16": 105}


@dataclass(frozen=True)
class Victim(Common):
    """Which CIFAR-10 data and which history to use."""

    data: Path | None = None
    """An official archive, or an .npz with x_train, y_train, x_test, y_test. Default: download."""
    preset: Literal["default", "paper"] = "default"
    """`paper` is ResNet18 for 104 epochs, and needs a GPU."""
    model: Literal["cnn", "vgg", "resnet18", "vgg16"] | None = None
    """Any model but the small CNN is trained first; resnet18 and vgg16 for the paper's epochs."""
    train: bool = False
    """Train the small CNN afresh instead of using the shipped history. It resumes after a kill."""
    epochs: int | None = None
    """Train for this many epochs."""
    width: int | None = None
    """Train with this many channels in the first layer."""

    @property
    def architecture(self) -> str:
        return self.model or ("resnet18" if self.preset == "paper" else "cnn")

    def prepare(self) -> tuple[Splits, tj.History, str]:
        """The data, the history, and a description of it."""
        splits, name = cifar10.load(self.data, self.work / "downloads"), self.architecture
        model = histories.network(name, splits, self.seed, self.width)
        if name == "cnn" and not (self.train or self.epochs or self.width):
            return splits, histories.read_compact(model, splits, SHIPPED), "cnn, shipped history"
        schedule = Schedule(self.epochs or _PAPER_EPOCHS.get(name, 30))
        if name in _PAPER_EPOCHS:
            schedule = replace(schedule, learning_rate=0.1, shift=4)
        description = f"{name} of width {self.width}" if self.width else name
        return splits, histories.trained(model, splits, schedule, self.seed, self.work), description


@dataclass(frozen=True)
class Settings(RunSettings, Victim):
    """Attack a CIFAR-10 classifier, fit both recipes, and report them beside the paper's claims."""


def cifar10_experiment(settings: Settings) -> None:
    splits, history, model = settings.prepare()
    claimed_on = "VGG16" if settings.architecture.startswith("vgg") else "ResNet18"
    rows = TABLE_I + FAINT + FURTHER + HELD_OUT
    name = f"cifar10-{settings.architecture}-{settings.attacks}"
    run(
        Experiment(name, splits, history, model, rows, claims.TABLE_I[claimed_on], claimed_on),
        settings,
    )


if __name__ == "__main__":
    main(cifar10_experiment, Settings)
