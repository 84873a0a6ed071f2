"""Networks on waveforms. An input is `{"wave": (batch, samples), "mask": (batch, samples)}`."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from experiments.models.recurrent import BidirectionalGRU

Clips = dict[str, jax.Array]


def _spectrogram(x: Clips, hop: int) -> tuple[jax.Array, jax.Array]:
    """Log power in windows of two hops, less its mean; and which frames are real."""
    wave = jnp.where(x["mask"], x["wave"], 0)
    halves = jnp.pad(wave, ((0, 0), (0, -wave.shape[1] % hop + hop))).reshape(len(wave), -1, hop)
    frames = jnp.concatenate([halves[:, :-1], halves[:, 1:]], axis=-1)
    basis = np.fft.rfft(np.diag(np.hanning(2 * hop)))[:, 1:].astype(np.complex64)
    logs = jnp.log((frames @ basis.real) ** 2 + (frames @ basis.imag) ** 2 + 1e-5)
    real = x["mask"][:, ::hop].astype(bool)
    mean = logs.mean(axis=(1, 2), where=real[..., None], keepdims=True)
    return jnp.where(real[..., None], (logs - mean) / 3, 0), real


class _Halving(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.conv = nnx.Conv(inputs, outputs, 5, 2, padding=2, rngs=rngs)
        self.norm = nnx.LayerNorm(outputs, rngs=rngs)

    def __call__(self, x: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array]:
        return nnx.relu(self.norm(self.conv(x))) * real[:, ::2, None], real[:, ::2]


class SpectrogramCNN(nnx.Module):
    def __init__(self, classes: int, rngs: nnx.Rngs, width: int = 64) -> None:
        self.layers = nnx.List(_Halving(n, width, rngs) for n in (80, width, width))
        self.head = nnx.Linear(width, classes, rngs=rngs)

    def __call__(self, x: Clips) -> jax.Array:
        hidden, real = _spectrogram(x, 80)
        for layer in self.layers:
            hidden, real = layer(hidden, real)
        return self.head(hidden.mean(axis=1, where=real[..., None]))


class AudioNet(nnx.Module):
    """Becker et al. (2018): six convolutions on one second of raw sound, and three dense layers."""

    def __init__(self, classes: int, rngs: nnx.Rngs, width: int = 128) -> None:
        widths = [1, width * 100 // 128, width // 2, *[width] * 4]
        self.convs = nnx.List(nnx.Conv(widths[i], widths[i + 1], 3, rngs=rngs) for i in range(6))
        self.head = nnx.Sequential(
            nnx.Linear(125 * width, 8 * width, rngs=rngs),
            nnx.relu,
            nnx.Linear(8 * width, 4 * width, rngs=rngs),
            nnx.relu,
            nnx.Linear(4 * width, classes, rngs=rngs),
        )

    def __call__(self, x: Clips) -> jax.Array:
        wave = jnp.where(x["mask"], x["wave"], 0)[:, :8000]
        hidden = 30 * jnp.pad(wave, ((0, 0), (0, 8000 - wave.shape[1])))[..., None]
        for conv in self.convs:
            hidden = conv(hidden)
            hidden = nnx.relu(jnp.maximum(hidden[:, ::2], hidden[:, 1::2]))
        return self.head(hidden.reshape(len(hidden), -1))


class DeepSpeech2(nnx.Module):
    """Amodei et al. (2016): convolutions on a spectrogram, then GRUs. Gives logits and lengths."""

    def __init__(self, symbols: int, rngs: nnx.Rngs, width: int, depth: int, hop: int) -> None:
        self.hop = hop
        self.convs = nnx.List(_Halving(n, width, rngs) for n in (hop, width))
        self.layers = nnx.List(BidirectionalGRU(width, rngs) for _ in range(depth))
        self.head = nnx.Linear(width, symbols, rngs=rngs)

    def __call__(self, x: Clips) -> tuple[jax.Array, jax.Array]:
        hidden, real = _spectrogram(x, self.hop)
        for conv in self.convs:
            hidden, real = conv(hidden, real)
        for layer in self.layers:
            hidden += layer(hidden, real)
        return self.head(hidden), real.sum(axis=1)
