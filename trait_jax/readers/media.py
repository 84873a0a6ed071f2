"""A folder of images or WAV files, as one batch. Subfolders named by numbers are labels."""

import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import soundfile
from PIL import Image, ImageOps

from trait_jax import limits
from trait_jax.arrays import PyTree
from trait_jax.padding import as_mask
from trait_jax.readers.loaded import Expected, Loaded

T = TypeVar("T")

_IMAGES = {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".gif"}
_SOUNDS = {".wav", ".flac"}
_GREY = {"1", "L", "LA", "I", "I;16", "I;16B"}


def read_folder(folder: Path, expected: Expected) -> Loaded:
    """Images as floats in 0..1, channels last; sound as floats in -1..1."""
    found = [
        p
        for p in folder.rglob("*")
        if not any(s.startswith(".") for s in p.relative_to(folder).parts)
    ]
    found.sort(key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)))
    images, sounds = ([p for p in found if p.suffix.lower() in kind] for kind in (_IMAGES, _SOUNDS))
    if bool(images) == bool(sounds):
        raise ValueError(
            f"{folder} must hold images or WAV files, and has {'both' if images else 'neither'}."
        )
    paths, padding = images or sounds, expected.detector and expected.detector.spec.padding
    examples = list(expected.arrays.values())
    if len(examples) > (2 if sounds and padding else 1):
        raise ValueError(f"The detector takes the arrays {list(expected.arrays)}: give an .npz.")
    fitted = examples[padding.padded[0] if padding else 0] if examples else None

    describe, decode = (
        (_describe_image, _decode_image) if images else (_describe_sound, _decode_sound)
    )
    headers = [_guarded(describe, path) for path in paths]
    for path, (form, _, _) in zip(paths, headers, strict=True):
        if form != headers[0][0]:
            raise ValueError(
                f"{path} is {form}, but {paths[0]} is {headers[0][0]}. All must be alike."
            )
    channels = max(channels for _, _, channels in headers)
    if images and fitted is not None:
        channels = max(1, fitted[0].size // headers[0][1])
    longest = max(positions for _, positions, _ in headers)
    limits.require(4 * len(paths) * longest * channels, limits.INPUT_BYTES, folder)

    parts = [_guarded(partial(decode, channels=channels), path) for path in paths]
    lengths = np.array(list(map(len, parts)), np.int32)
    if fitted is not None and not padding and np.ptp(lengths):
        raise ValueError(
            f"{paths[lengths.argmin()]} is shorter than {paths[lengths.argmax()]}, and the "
            "detector was fitted on one length."
        )
    x: PyTree = np.zeros((len(parts), lengths.max(), *parts[0].shape[1:]), np.float32)
    for row, part in zip(x, parts, strict=True):
        row[: len(part)] = part
    x = x if fitted is None else _like(x, fitted, bool(images))
    if padding or np.ptp(lengths):
        x = _with_lengths(x, lengths, expected)
    parents = [path.parent.name if path.parent != folder else "" for path in paths]
    y = np.array(list(map(int, parents))) if all(map(str.isdecimal, parents)) else None
    names = [path.relative_to(folder).as_posix() for path in paths]
    return Loaded(x, y, names)


def _with_lengths(wave: np.ndarray, lengths: np.ndarray, expected: Expected) -> PyTree:
    """In the detector's own form, or else as `{"wave": ..., "mask": ...}`."""
    mask = as_mask(lengths, wave.shape[1])
    if not (padding := expected.detector and expected.detector.spec.padding):
        return {"wave": wave, "mask": mask}
    is_mask = list(expected.arrays.values())[padding.marker].ndim == 2
    parts = [wave]
    parts.insert(padding.marker, mask if is_mask else lengths)
    return expected.arranged(parts)


def _like(x: np.ndarray, fitted: np.ndarray, images: bool) -> np.ndarray:
    """Files in the form of the arrays that the detector was fitted on, where that is certain."""
    if x.ndim != fitted.ndim and max(x, fitted, key=np.ndim).shape[-1] == 1:
        x = x[..., 0] if x.ndim > fitted.ndim else x[..., None]
    if fitted.dtype == (np.uint8 if images else np.int16):
        return np.round(x * (255 if images else 2**15)).astype(fitted.dtype)
    if fitted.max() > 1.001 or fitted.min() < (0 if images else -1.001):
        raise ValueError(
            f"The detector was fitted on values in about {fitted.min():.3g}..{fitted.max():.3g}, "
            "which these files do not give. Scale them the same way, into an .npy file."
        )
    return x


def _guarded(read: Callable[[Path], T], path: Path) -> T:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return read(path)
    except (OSError, ValueError, soundfile.SoundFileError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def _describe_image(path: Path) -> tuple[str, int, int]:
    """What must be alike among the files, the number of positions, and the channels."""
    with Image.open(path) as image:
        limits.require(image.width * image.height, limits.IMAGE_PIXELS, "it", "pixels")
        turned = image.getexif().get(274, 1) > 4
        width, height = image.size[::-1] if turned else image.size
        return f"{width}x{height} pixels", width * height, 1 if image.mode in _GREY else 3


def _decode_image(path: Path, channels: int) -> np.ndarray:
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):
        return np.repeat(np.asarray(image, np.float32)[..., None] / 65535, channels, axis=-1)
    if image.mode == "F":
        raise ValueError("its pixels are floats of unknown range; save them as .npy")
    pixels = np.asarray(image.convert("RGBA"), np.float32) / 255
    if channels < 4 and pixels[..., 3].min() < 1:
        raise ValueError("it is partly transparent; flatten it onto a background")
    if channels == 1 and np.ptp(pixels[..., :3], axis=-1).any():
        raise ValueError("it is in colour, and the detector was fitted on grey images")
    return pixels[..., :channels]


def _describe_sound(path: Path) -> tuple[str, int, int]:
    info = soundfile.info(path)
    if not info.frames:
        raise ValueError("it holds no sound")
    return f"at {info.samplerate} Hz in {info.channels} channels", info.frames, info.channels


def _decode_sound(path: Path, channels: int) -> np.ndarray:
    return soundfile.read(path, dtype="float32")[0]
