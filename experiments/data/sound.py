"""Spoken digits (AudioMNIST or the Free Spoken Digit Dataset), and LibriSpeech."""

import re
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import resample_poly

from experiments.data.splits import Part, Splits, padded

RATE = 8000
ALPHABET = "_ 'ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_DIGIT = re.compile(r"(\d)_([^_]+)_(\d+)\.wav")
_CUTS = 0.46, 0.78, 0.82
_STRINGS_PER_CLIP = 4, 1, 1, 1


def _read(path: Path, rate: int) -> np.ndarray:
    """On the grid of 16-bit samples."""
    wave, own = soundfile.read(path, dtype="float32")
    return np.round(resample_poly(wave, rate, own) * 2**15).astype(np.float32) / 2**15


def _digits(folder: Path) -> tuple[str, list[np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
    """The set's name; and each clip's wave, digit, speaker, and its take's place in 0..1."""
    found = {p: m for p in sorted(folder.rglob("*.wav")) if (m := _DIGIT.fullmatch(p.name))}
    if not found:
        raise ValueError(f"{folder} holds no files named DIGIT_SPEAKER_TAKE.wav.")
    digits, speakers, takes = np.array([match.groups() for match in found.values()]).T
    name = "AudioMNIST" if speakers[0].isdecimal() else "Free Spoken Digit Dataset"
    # A speaker's voice drifts from the first take to the last, so takes are dealt at random.
    numbers, index = np.unique(takes, return_inverse=True)
    places = (np.random.default_rng(0).permutation(len(numbers))[index] + 0.5) / len(numbers)
    return name, [_read(path, RATE) for path in found], digits.astype(np.int32), speakers, places


def spoken_digits(folder: Path) -> Splits:
    """Clips of up to a second at 8 kHz, split by take."""
    name, waves, digits, _, places = _digits(folder)
    return Splits.dealt(name, Part(padded(waves, "wave", RATE), digits), places, _CUTS)


def digit_strings(folder: Path) -> Splits:
    """Two or three clips of one speaker and one split, joined. The digit d is the symbol d + 1."""
    name, waves, digits, speakers, places = _digits(folder)
    rng, length, split = np.random.default_rng(0), 3 * RATE // 2, np.digitize(places, _CUTS)
    strings, labels, homes = [], [], []
    for first in np.repeat(np.arange(len(waves)), np.take(_STRINGS_PER_CLIP, split)):
        alike = np.flatnonzero((speakers == speakers[first]) & (split == split[first]))
        rows = np.array([first, *rng.choice(alike, rng.integers(1, 3))])
        rows = rows[np.cumsum([len(waves[row]) for row in rows]) <= length]
        if len(rows):
            strings.append(np.concatenate([waves[row] for row in rows]))
            labels.append(digits[rows] + 1)
            homes.append(places[first])
    whole = Part(padded(strings, "wave", length), padded(labels, "y", 3)["y"])
    return Splits.dealt(f"Strings from the {name}", whole, np.array(homes), _CUTS)


def librispeech(folder: Path, seconds: int = 8) -> Splits:
    """The utterances of up to `seconds`, at 16 kHz, split by speaker."""
    texts = {
        listing.with_name(f"{name}.flac"): text
        for listing in sorted(folder.rglob("*.trans.txt"))
        for name, _, text in (line.partition(" ") for line in listing.read_text().splitlines())
    }
    texts = {path: text for path, text in texts.items() if soundfile.info(path).duration <= seconds}
    if not texts:
        raise ValueError(f"{folder} holds no LibriSpeech chapters with a .trans.txt file.")
    waves = padded([_read(path, 2 * RATE) for path in texts], "wave", 2 * RATE * seconds)
    labels = [np.array(list(map(ALPHABET.index, text)), np.int32) for text in texts.values()]
    speakers, index = np.unique([path.name.split("-")[0] for path in texts], return_inverse=True)
    whole = Part(waves, padded(labels, "y", max(map(len, labels)))["y"])
    return Splits.dealt("LibriSpeech", whole, (index + 0.5) / len(speakers), (0.7, 0.85, 0.85))
