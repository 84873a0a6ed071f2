"""A whole experiment in a few minutes, with no download: `python -m experiments.mnist`."""

from dataclasses import dataclass

from experiments import histories
from experiments.attack_rows import Row, own
from experiments.command import main
from experiments.data import mnist
from experiments.runner import Experiment, RunSettings, run
from experiments.training import Schedule

ROWS = [
    Row("FGSM 0.2", "common", own("fgsm", eps=0.2)),
    Row("PGD 0.2", "common", own("pgd", eps=0.2)),
    Row("CW L-inf", "common", own("carlini_wagner")),
    Row("DeepFool", "common", own("deepfool")),
    Row("JSMA", "common", own("jsma")),
]


@dataclass(frozen=True)
class Settings(RunSettings):
    """Train a small CNN on MNIST digits, attack it, fit both recipes and report."""

    inputs: int = 200
    """Correctly classified inputs to attack in each row."""
    extras: bool = False
    """Also run the paper's own training of the SVDD, and the fused recipe's ablation."""


def mnist_experiment(settings: Settings) -> None:
    splits = mnist.load()
    model = histories.network("cnn", splits, settings.seed, width=16)
    schedule = Schedule(epochs=12, batch_size=64, mirror=False)
    history = histories.trained(model, splits, schedule, settings.seed, settings.work)
    run(Experiment("mnist", splits, history, "cnn of width 16", ROWS), settings)


if __name__ == "__main__":
    main(mnist_experiment, Settings)
