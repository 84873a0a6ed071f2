"""Speech recognition, the paper's section 9.2: `python -m experiments.speech --data FOLDER`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from flax import nnx
from scipy.signal import get_window

import trait_jax as tj
from experiments import histories
from experiments.attack_rows import Row, attack, correct, own
from experiments.audio import SIXTEEN_BITS, STEP, halfway
from experiments.command import main
from experiments.data import sound
from experiments.data.splits import Part, padded
from experiments.models.sound import DeepSpeech2
from experiments.runner import Experiment, Sizes, run
from experiments.training import adamw

_HOP = 128
_PROSODY = "Tempo and pitch search (a stand-in for SMACK)"


@dataclass(frozen=True, kw_only=True)
class Settings(Sizes):
    """Train a recogniser with CTC, attack it, and run both recipes and the light rivals."""

    data: Path
    """Spoken digits, to be joined into strings; for the paper's preset, a LibriSpeech folder."""
    preset: Literal["default", "paper"] = "default"
    """`paper` is a full-size DeepSpeech 2 for 70 epochs, and needs a GPU."""
    inputs: int = 192


def _respoken(wave: np.ndarray, tempo: float, pitch: float) -> np.ndarray:
    """Stretched by overlapping frames where they match best (WSOLA), and then resampled."""
    source, window = np.pad(wave, (_HOP, 5 * _HOP)), get_window("hann", 2 * _HOP)
    frames = int(len(wave) * pitch / tempo / _HOP)
    stretched, at = np.zeros((frames + 2) * _HOP), 0
    for frame in range(frames):
        first, follows = int(frame * _HOP * tempo / pitch), source[at + _HOP : at + 3 * _HOP]
        at = first + int(np.correlate(source[first : first + 3 * _HOP], follows).argmax())
        stretched[frame * _HOP : (frame + 2) * _HOP] += window * source[at : at + 2 * _HOP]
    resampled = np.interp(np.arange(0, len(stretched), pitch), np.arange(len(stretched)), stretched)
    return (np.round(resampled / STEP) * STEP).clip(-1, 1 - STEP).astype(np.float32)


def prosody(history: tj.History, x: Any, y: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Twelve random tries at a tempo and a pitch, each within 20%. No clip is cut short."""
    rng, length = np.random.default_rng(seed), x["wave"].shape[1]
    waves = [wave[mask] for wave, mask in zip(x["wave"], x["mask"], strict=True)]
    best, left = list(waves), np.arange(len(y))
    for _ in range(12):
        for row in left:
            slowest = max(0.8, len(waves[row]) / max(1, length - 3 * _HOP))
            best[row] = _respoken(waves[row], rng.uniform(slowest, 1.2), rng.uniform(0.8, 1.2))
        left = left[correct(history, Part(padded(best, "wave", length), y))[left]]
    return padded(best, "wave", length)


def speech(settings: Settings) -> None:
    rngs = nnx.Rngs(settings.seed)
    if settings.preset == "paper":
        splits, schedule = sound.librispeech(settings.data), adamw(70, 3e-4, "ctc")
        model, name = DeepSpeech2(len(sound.ALPHABET), rngs, 800, 5, 160), "DeepSpeech 2"
    else:
        splits, schedule = sound.digit_strings(settings.data), adamw(10, 4e-3, "ctc")
        model, name = DeepSpeech2(11, rngs, 64, 1, 80), "a small DeepSpeech 2"
    history = histories.trained(model, splits, schedule, settings.seed, settings.work)
    steps = halfway(history, splits, settings)
    rows = [
        Row(f"PGD {n}/32768", "common", own("pgd", eps=n * STEP, steps=20, **SIXTEEN_BITS))
        for n in (steps, 8 * steps)
    ]
    rows.append(Row(_PROSODY, "other", attack("speech", "prosody")))
    remarks = (
        "Accuracy is the share of strings transcribed exactly, and an attack succeeds by changing "
        f"one. {steps}/32768 is the smallest eps at which PGD fools half the tuning strings. The "
        "paper claims 95.74 against SMACK itself, which is not run here."
    )
    rivals = "margin", "disagreement", "squeezing"
    run(Experiment("speech", splits, history, name, rows, rivals=rivals, remarks=remarks), settings)


if __name__ == "__main__":
    main(speech, Settings)
