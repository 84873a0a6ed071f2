"""The built-in signals.

A signal is a named function from `Evidence` to one or a few numbers per input. Higher is more
suspicious, except in `CONTEXT_SIGNALS`, which have no direction.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import flat
from trait_jax.recipes.fused.cleaner import NOISES
from trait_jax.recipes.fused.evidence import Evidence
from trait_jax.tasks import Classification

Signal = Callable[[Evidence], jax.Array]

_TINY = 1e-10
_BANDS = 8


def _log(values: jax.Array) -> jax.Array:
    return jnp.log(values + _TINY)


def _distance(evidence: Evidence, outputs: jax.Array) -> jax.Array:
    vector = evidence.history.task.vector
    return _log(jnp.square(vector(outputs) - vector(evidence.outputs)).sum(axis=1))


def margin(evidence: Evidence) -> jax.Array:
    """Nearness to the boundary, where minimal attacks stop; and the overconfidence of long ones."""
    room = evidence.goal.margins(evidence.outputs).min(axis=1)
    return jnp.stack([-jnp.log(room + 1e-5), evidence.support(evidence.outputs)], axis=1)


def residual(evidence: Evidence) -> jax.Array:
    """How much cleaning removes, and how much of that sits in a few values or one patch."""
    columns = []
    for level in NOISES:
        removed = evidence.residual(level)
        power = flat(removed) ** 2
        mean = power.mean(axis=1) + _TINY
        patches = jnp.square(evidence.instruments.domain.patches(removed, False)).mean(axis=-1)
        shares = power / mean[:, None]
        columns += [mean, jnp.square(shares).mean(axis=1), shares.max(axis=1)]
        columns += [patches.max(axis=1) / mean, patches.min(axis=1) / mean + 1e-3]
    return _log(jnp.stack(columns, axis=1))


def twin(evidence: Evidence) -> jax.Array:
    """How far the target's answer falls back once the input is cleaned."""
    columns = []
    for outputs, _ in evidence.twins:
        fall = evidence.support(evidence.outputs) - evidence.support(outputs)
        columns += [fall, _distance(evidence, outputs)]
    return jnp.stack(columns, axis=1)


def alignment(evidence: Evidence) -> jax.Array:
    """Whether what cleaning removes points along the gradient. Random noise scores near zero.

    These are matched filters for a step along the gradient's sign, the gradient, and its peaks.
    """
    columns = []
    for cleaned in evidence.twins:
        gradient = flat(cleaned.gradient)
        gradient /= jnp.abs(gradient).max(axis=1, keepdims=True) + 1e-30
        gradient *= jax.lax.rsqrt(jnp.square(gradient).mean(axis=1, keepdims=True) + _TINY)
        for step in (jnp.tanh(8 * gradient), gradient, gradient * jnp.abs(gradient)):
            for level in NOISES:
                terms = flat(evidence.residual(level)) * step
                columns.append(
                    terms.sum(axis=1) * jax.lax.rsqrt(jnp.square(terms).sum(axis=1) + _TINY)
                )
    return jnp.stack(columns, axis=1)


def vote(evidence: Evidence) -> jax.Array:
    """How little each checkpoint backs the target's answer."""
    return -jax.vmap(evidence.support, 1, 1)(evidence.checkpoint_outputs)


def innovation(evidence: Evidence) -> jax.Array:
    """What the target says that its checkpoints do not foretell. Attacks overfit the target."""
    task, surplus = evidence.history.task, evidence.surplus
    columns = [_log(jnp.square(surplus).sum(axis=1))]
    if isinstance(task, Classification):
        answer = task.labels(evidence.outputs)[:, None]
        columns += [jnp.take_along_axis(surplus, answer, axis=1)[:, 0], -surplus.min(axis=1)]
    return jnp.stack(columns, axis=1)


def spectrum(evidence: Evidence) -> jax.Array:
    """The colour of the input and of what cleaning removes. A gradient is not white noise."""
    tools = evidence.instruments
    values = len(tools.bands)
    bands = min(_BANDS, values)
    pooling = np.eye(bands, dtype=np.float32)[np.arange(values) * bands // values]

    def power(x: jax.Array) -> jax.Array:
        return jnp.square(tools.domain.patches(x, False) @ tools.bands) @ (pooling / pooling.sum(0))

    columns = [jnp.log(power(tools.domain.to_units(evidence.x)) + 1e-5).mean(axis=1)]
    for level in NOISES:
        logs = _log(power(evidence.residual(level)).mean(axis=1))
        columns.append(logs - logs.mean(axis=1, keepdims=True))
    return jnp.concatenate(columns, axis=1)


SIGNALS: tuple[Signal, ...] = (margin, residual, twin, alignment)
HISTORY_SIGNALS: tuple[Signal, ...] = (vote, innovation)
CONTEXT_SIGNALS: tuple[Signal, ...] = (spectrum,)
