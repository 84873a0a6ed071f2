"""The amplitude spectrum."""

import jax
import jax.numpy as jnp

from trait_jax.arrays import flat


def spectrum(signal: jax.Array) -> jax.Array:
    """The FFT amplitude along axis 1, without its mirrored half, as one vector per input."""
    coefficients = jnp.fft.rfft(signal, axis=1)
    # The floor keeps the gradient finite where an amplitude is zero.
    return flat(jnp.sqrt(coefficients.real**2 + coefficients.imag**2 + 1e-12))
