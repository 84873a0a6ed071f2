from dataclasses import dataclass
from typing import Literal

from experiments.benchmarks import attacks, scale, verdicts
from experiments.cifar10 import Victim
from experiments.command import main, provenance, publish

_PARTS = {"verdicts": verdicts.measure, "attacks": attacks.measure, "scale": scale.measure}


@dataclass(frozen=True)
class Settings(Victim):
    """Time verdicts, fits and attacks beside PyTorch, ART and foolbox."""

    parts: tuple[Literal["verdicts", "attacks", "scale"], ...] = ("verdicts", "attacks", "scale")


def benchmark(settings: Settings) -> None:
    for part in settings.parts:
        results, text = _PARTS[part](settings)
        folder = settings.folder("benchmarks") / part
        folder.mkdir(exist_ok=True)
        publish(folder, {"about": provenance(settings), **results}, text)


if __name__ == "__main__":
    main(benchmark, Settings)
