"""Power at each frequency, summed over frames of one size (Bartlett's method)."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trait_jax.recipes.fused.domain import Domain
from trait_jax.recipes.fused.instruments import by_place

_SIDES = {1: 256, 2: 32}
_RING_EDGES = (0.06, 0.12, 0.19, 0.27, 0.36, 0.47)


def periodogram(
    x: jax.Array, domain: Domain, colours: jax.Array
) -> tuple[Float[Array, "batch colour frequency"], Float[np.ndarray, "frequency ring"]]:
    """The power, and which ring around zero each frequency lies in."""
    planes = jnp.moveaxis(by_place(x, domain.ordered) @ colours, -1, 1)
    side, ragged = _SIDES.get(len(domain.ordered), 8), domain.ragged and 0 in domain.ordered
    frame = [min(n, side) for n in planes.shape[2:]]
    if ragged:
        frame[0] = min(side, 8 * domain.window[0])
    framing = replace(domain, window=tuple(frame), ragged=ragged)
    frames = framing.patches(planes.reshape(-1, *planes.shape[2:]), staggered=False)
    waves = jnp.fft.rfftn(frames.reshape(*frames.shape[:2], *frame), axes=range(-len(frame), 0))
    power = (waves.real**2 + waves.imag**2).sum(axis=1).reshape(*planes.shape[:2], -1)

    frequencies = [*map(np.fft.fftfreq, frame[:-1]), np.fft.rfftfreq(frame[-1])]
    radius = np.linalg.norm(np.meshgrid(*frequencies, indexing="ij"), axis=0).ravel()
    ring = np.digitize(radius, _RING_EDGES)
    return power, (ring[:, None] == np.unique(ring)).astype(np.float32)
