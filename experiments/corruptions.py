"""Harmless changes to benign 8-bit images, which a detector should let through."""

import io

import numpy as np
from PIL import Image


def _jpeg(pixels: np.ndarray) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(pixels.squeeze()).save(file, "JPEG", quality=75)
    return np.asarray(Image.open(file)).reshape(pixels.shape)


def corrupted(x: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    rng, pixels = np.random.default_rng(seed), np.round(x * 255)
    changed = {
        "Gaussian noise, sigma 2/255": pixels + rng.normal(0, 2, x.shape),
        "JPEG at quality 75": np.stack([_jpeg(image) for image in pixels.astype(np.uint8)]),
        "Random +-8/255": pixels + rng.choice([-8, 8], x.shape),
    }
    return {name: v.round().clip(0, 255).astype(np.float32) / 255 for name, v in changed.items()}
