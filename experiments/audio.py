"""Spoken digits, the paper's section 5.1: `python -m experiments.audio --data FOLDER`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from flax import nnx

import trait_jax as tj
from experiments import histories
from experiments.attack_rows import Row, own, victims
from experiments.command import main
from experiments.data import sound
from experiments.data.splits import Splits
from experiments.models.sound import AudioNet, SpectrogramCNN
from experiments.runner import Experiment, Sizes, run
from experiments.training import adamw

STEP = 2.0**-15
SIXTEEN_BITS: dict[str, Any] = {"bounds": (-1, 1 - STEP), "bits": 16}


@dataclass(frozen=True, kw_only=True)
class Settings(Sizes):
    """Train on spoken digits, attack the waveforms, and run both recipes and the light rivals."""

    data: Path
    """A folder of DIGIT_SPEAKER_TAKE.wav files: AudioMNIST or the Free Spoken Digit Dataset."""
    preset: Literal["default", "paper"] = "default"
    """`paper` is AudioNet for 50 epochs, and needs a GPU."""
    inputs: int = 256
    slow_inputs: int = 128


def halfway(history: tj.History, splits: Splits, settings: Sizes) -> int:
    """The fewest 16-bit steps within which PGD fools half the clips of the tuning split."""
    clean = victims(history, splits.tuning if len(splits.tuning.y) else splits.benign, 64)
    low, high = 0, 512
    while high - low > max(1, high // 16):
        middle = round((max(low, 1) * high) ** 0.5)
        attack = own("pgd", eps=middle * STEP, stop_at=0.0, **SIXTEEN_BITS)
        success = attack.run(history, clean, settings.seed, settings.work / "cache").success
        low, high = (low, middle) if success.value >= 0.5 else (middle, high)
    return high


def _bounded(eps: float, label: str, group: str) -> list[Row]:
    names = ("fgsm", "bim", "pgd")
    return [Row(f"{n.upper()} {label}", group, own(n, eps=eps, **SIXTEEN_BITS)) for n in names]


def audio(settings: Settings) -> None:
    splits, rngs = sound.spoken_digits(settings.data), nnx.Rngs(settings.seed)
    model: nnx.Module = SpectrogramCNN(10, rngs)
    schedule = adamw(20, 2e-3)
    if settings.preset == "paper":
        model, schedule = AudioNet(10, rngs), adamw(50, 2e-4)
    history = histories.trained(model, splits, schedule, settings.seed, settings.work)
    steps = halfway(history, splits, settings)
    rows = [
        *_bounded(steps * STEP, f"{steps}/32768", "common"),
        Row("CW L-inf", "common", own("carlini_wagner", **SIXTEEN_BITS)),
        Row("DeepFool", "common", own("deepfool", **SIXTEEN_BITS), slow=True),
        Row("JSMA", "common", own("jsma", theta=0.01, steps=200, **SIXTEEN_BITS), slow=True),
        *_bounded(5e-5, "5e-5", "weak"),
    ]
    remarks = (
        f"Attacks give 16-bit sound and stay inside each clip. {steps}/32768 is the smallest eps "
        "at which PGD fools half the tuning clips. The paper claims over 97 for every attack, at "
        "0.5% FRR, on AudioMNIST."
    )
    details: dict[str, Any] = {"frrs": (0.01, 0.005), "remarks": remarks}
    rivals, name = ("margin", "disagreement", "squeezing"), type(model).__name__
    run(Experiment("audio", splits, history, name, rows, rivals=rivals, **details), settings)


if __name__ == "__main__":
    main(audio, Settings)
