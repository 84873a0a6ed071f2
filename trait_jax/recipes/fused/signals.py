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
from trait_jax.recipes.fused.evidence import Evidence, NotApplicable, needed
from trait_jax.recipes.fused.periodogram import periodogram
from trait_jax.tasks import Classification, Regression

Signal = Callable[[Evidence], jax.Array]

_TINY = 1e-10
_BANDS = 8
_LIGHTER = ("fine", "medium", "coarse")


def _log(values: jax.Array) -> jax.Array:
    return jnp.log(values + _TINY)


def _mean(values: jax.Array, weights: jax.Array) -> jax.Array:
    """Over the second axis, without the padding."""
    return (values * weights).sum(axis=1) / (weights.sum(axis=1) + _TINY)


def _whole_patches(evidence: Evidence) -> jax.Array:
    return evidence.instruments.domain.patches(evidence.real, False).min(axis=-1)


def margin(evidence: Evidence) -> jax.Array:
    """Nearness to the boundary, where minimal attacks stop."""
    if isinstance(evidence.history.task, Regression):
        raise NotApplicable
    return -jnp.log(evidence.goal.margins(evidence.outputs).min(axis=1) + 1e-5)


def confidence(evidence: Evidence) -> jax.Array:
    """The overconfidence that long attacks end in; for regression, the outputs' size."""
    if isinstance(evidence.history.task, Regression):
        mean = evidence.history.task.vector(evidence.outputs).mean(axis=1)
        return jnp.stack([mean, -mean], axis=1)
    return evidence.support(evidence.outputs)


def residual(evidence: Evidence) -> jax.Array:
    """How much cleaning removes, and how much of that sits in a few values or one patch."""
    columns, real, whole = [], flat(evidence.real), _whole_patches(evidence)
    for level in _LIGHTER:
        removed = evidence.residual(level)
        power = flat(removed) ** 2
        mean = _mean(power, real) + _TINY
        patches = jnp.square(evidence.instruments.domain.patches(removed, False)).mean(axis=-1)
        patches, shares = patches / mean[:, None], power / mean[:, None]
        columns += [mean, _mean(jnp.square(shares), real), shares.max(axis=1)]
        columns += [patches.max(axis=1), jnp.where(whole, patches, 1).min(axis=1) + 1e-3]
    return _log(jnp.stack(columns, axis=1))


def _matched(evidence: Evidence, gradient: jax.Array, levels: tuple[str, ...]) -> jax.Array:
    """Matched filters for a step along the gradient's sign, the gradient, and its peaks."""
    gradient = flat(gradient)
    gradient /= jnp.abs(gradient).max(axis=1, keepdims=True) + 1e-30
    gradient *= jax.lax.rsqrt(_mean(jnp.square(gradient), flat(evidence.real)) + _TINY)[:, None]
    sums, scores = [], []
    for step in (jnp.tanh(8 * gradient), gradient, gradient * jnp.abs(gradient)):
        for level in levels:
            terms = flat(evidence.residual(level)) * step
            sums.append(terms.sum(axis=1))
            scores.append(sums[-1] * jax.lax.rsqrt(jnp.square(terms).sum(axis=1) + _TINY))
    # With few values a score that is scaled by its own terms saturates, so the sums go with it.
    return jnp.stack(scores + sums[: 2 * len(levels) * evidence.instruments.is_table], axis=1)


def alignment(evidence: Evidence) -> jax.Array:
    """Whether what cleaning removes points along the gradient. Random noise scores near zero."""
    return _matched(evidence, evidence.gradient, _LIGHTER)


def rarity(evidence: Evidence) -> jax.Array:
    """Whether the answer rests on rare tokens, and whether those come in runs."""
    rare, influence = evidence.rarity, evidence.influence
    pull, against = jax.nn.relu(influence), jax.nn.relu(-influence).sum(axis=1)
    pairs = rare * jnp.pad(rare[:, 1:], ((0, 0), (0, 1)))
    triples = rare * jnp.pad(pairs[:, 1:], ((0, 0), (0, 1)))
    columns = [
        _mean(rare, evidence.words),
        _mean(rare, pull),
        _mean(rare, pull**2),
        _log((pull * rare).max(axis=1) + 1e-3),
        _log(against + 1e-3),
        _mean(pairs[:, :-1], pull[:, 1:] + pull[:, :-1]),
        (influence * rare).sum(axis=1),
        -(influence * (1 - rare)).sum(axis=1),
        -jnp.log(1.001 - rare.max(axis=1)),
        pairs.max(axis=1),
        triples.max(axis=1),
    ]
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


def strangeness(evidence: Evidence) -> jax.Array:
    """The same for the target's last hidden features."""
    return evidence.strangeness


def transfer(evidence: Evidence) -> jax.Array:
    """`alignment` with a checkpoint's gradient. An attack that transfers follows it."""
    return _matched(evidence, evidence.checkpoint_gradient, tuple(NOISES))


def spectrum(evidence: Evidence) -> jax.Array:
    """The colour of the input and of what cleaning removes. A gradient is not white noise."""
    tools, whole = evidence.instruments, _whole_patches(evidence)[..., None]
    values = len(tools.bands)
    bands = min(_BANDS, values)
    pooling = np.eye(bands, dtype=np.float32)[np.arange(values) * bands // values]

    def power(x: jax.Array) -> jax.Array:
        return jnp.square(tools.domain.patches(x, False) @ tools.bands) @ (pooling / pooling.sum(0))

    columns = [_mean(jnp.log(power(evidence.units) + 1e-5), whole)]
    for level in _LIGHTER:
        logs = _log(_mean(power(evidence.residual(level)), whole))
        columns.append(logs - logs.mean(axis=1, keepdims=True))
    return jnp.concatenate(columns, axis=1)


def waves(evidence: Evidence) -> jax.Array:
    """The power of what cleaning removes in each ring of frequencies, and its peaks."""
    tools, columns = evidence.instruments, []
    for level in ("fine", "coarse"):
        power, rings = periodogram(evidence.residual(level), tools.domain, needed(tools.colours))
        by_ring = power @ (rings / rings.sum(axis=0)) + 1e-9
        peaks = power / (by_ring @ rings.T)
        columns += [
            flat(by_ring / by_ring.mean(axis=(1, 2), keepdims=True)),
            jnp.square(peaks).mean(axis=-1) + 1e-3,
            peaks.max(axis=-1) + 1e-3,
            power.max(axis=-1) / (power.mean(axis=-1) + 1e-9) + 1e-3,
        ]
    return jnp.log(jnp.concatenate(columns, axis=1))


SIGNALS: tuple[Signal, ...] = (margin, confidence, residual, alignment, rarity)
HISTORY_SIGNALS: tuple[Signal, ...] = (vote, innovation, strangeness, transfer)
CONTEXT_SIGNALS: tuple[Signal, ...] = (spectrum, waves)
