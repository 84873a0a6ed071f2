"""The paper's section 6.2: `python -m experiments.image_regression --data PATH`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from flax import nnx

import trait_jax as tj
from experiments import histories
from experiments.attack_rows import Row, own
from experiments.command import main
from experiments.data import pictures
from experiments.models.images import cnn, resnext50
from experiments.runner import Experiment, Sizes, run
from experiments.training import Schedule


@dataclass(frozen=True, kw_only=True)
class Settings(Sizes):
    """Train an image regressor, attack it, and run both recipes and the light rivals."""

    data: Path
    """The APPA-REAL folder, or an .npz file with x_train, y_train, x_test and y_test."""
    preset: Literal["default", "paper"] = "default"
    """`paper` is ResNeXt50 for 60 epochs, and needs a GPU."""
    inputs: int = 192


def image_regression(settings: Settings) -> None:
    name = settings.data.stem if settings.data.is_file() else "APPA-REAL"
    splits = pictures.split(name, *pictures.appa_real(settings.data), held_out=0, benign=0.6)
    rngs, paper = nnx.Rngs(settings.seed), settings.preset == "paper"
    model = resnext50(3, 1, rngs) if paper else cnn(3, 1, rngs, width=12)
    schedule = Schedule(60 if paper else 20, 64, 0.02, shift=0, task="regression")
    task = tj.tasks.Regression(tolerance=0.04 * float(np.ptp(splits.train.y)))
    history = histories.trained(model, splits, schedule, settings.seed, settings.work, task)
    rows = [
        Row(f"{by.upper()} {n}/255", "common", own(by, eps=n / 255, bits=8))
        for n in (2, 8)
        for by in ("fgsm", "bim", "pgd")
    ]
    rows.append(Row("DeepFool", "common", own("deepfool", bits=8, steps=50)))
    remarks = (
        f"Attacks give 8-bit images. Fooled means moved by over {task.tolerance:.3g}, which is "
        "4% of the labels' range. Test images are dealt at random to the benign and the reported "
        "inputs. The paper claims at least 96, on APPA-REAL."
    )
    model_name, rivals = "ResNeXt50" if paper else "cnn of width 12", ("disagreement", "squeezing")
    run(
        Experiment(
            "image-regression", splits, history, model_name, rows, rivals=rivals, remarks=remarks
        ),
        settings,
    )


if __name__ == "__main__":
    main(image_regression, Settings)
