"""Joins the signals into channels, and the channels into one score."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import numpy_rng
from trait_jax.recipes.fused.families import FAMILIES
from trait_jax.recipes.fused.one_class import OneClass
from trait_jax.recipes.fused.rehearsed import FOLDS, fit_rehearsed
from trait_jax.recipes.fused.swaps import SWAPS
from trait_jax.recipes.scaling import Scaling

SHARES = {"rehearsed": 0.76, "one-class": 0.04, "history": 0.12, "boundary": 0.08}
"""Roughly how the false rejections are divided among the channels."""

TABLE_SHARES = SHARES | {"rehearsed": 0.45, "one-class": 0.35}
"""A table's few rows teach the rehearsed channel less, and its cleaner models a whole row.
Tokens are treated alike."""

_USUAL_WEIGHTS = {"clean": 1.0, "moved": 0.3, "noisy": 0.13, "grainy": 0.04, "compressed": 0.13}
"""The benign inputs and copies that set each signal's units and correlations."""

_HARMLESS_WEIGHTS = {"clean": 0.5, "moved": 0.6, "noisy": 0.04, "grainy": 0.002, "compressed": 0.3}
"""Those that probes are told from. Accepting all heavy noise would let one-step attacks through."""

PROBE_WEIGHTS = {name: kind.weight for name, kind in (FAMILIES | SWAPS).items()}
_TRAINING_ROWS = 30_000
_FEWEST_PROBES = 100

Values = Mapping[str, jax.Array | np.ndarray]


class Samples(NamedTuple):
    """Each signal's values on some inputs, and which benign input each was made from."""

    values: Values
    origin: np.ndarray


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Channel:
    """A head on some signals, rescaled to about minus the log of its share of the benign tail."""

    head: Callable[[jax.Array], jax.Array]
    scaling: Scaling
    signals: tuple[str, ...] = field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Fusion:
    scalings: dict[str, Scaling]
    channels: dict[str, Channel]

    @jax.jit
    def __call__(self, values: Values) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The score, and the features behind it."""
        z = {name: scaling(jnp.asarray(values[name])) for name, scaling in self.scalings.items()}
        scores = {
            f"channel/{name}": c.scaling(c.head(jnp.concatenate([z[s] for s in c.signals], axis=1)))
            for name, c in self.channels.items()
        }
        peaks = {name: columns.max(axis=1) for name, columns in z.items()}
        raw = {f"values/{name}": jnp.asarray(values[name]) for name in z}
        # Never below the highest channel, so calm ones cannot talk an alarmed one down.
        return jax.nn.logsumexp(jnp.stack(list(scores.values())), axis=0), peaks | scores | raw


def _by_upper_tail(values: np.ndarray) -> Scaling:
    """Units in which the benign median is 0 and the 99th percentile 2.33, as for a Gaussian."""
    median, high = np.quantile(values, [0.5, 0.99], axis=0).astype(np.float32)
    least = np.maximum(values.std(axis=0) / 4, 1e-3 * np.abs(median) + 1e-6)
    return Scaling(jnp.asarray(median), jnp.asarray(np.maximum((high - median) / 2.33, least)))


def _by_exponential_tail(scores: np.ndarray, share: float) -> Scaling:
    count = max(min(10, len(scores) - 1), round(0.03 * len(scores)))
    start, *tail = np.sort(scores)[-count - 1 :]
    decay = max(np.mean(tail) - start, 0.05 * scores.std(), 1e-3)
    offset = start + decay * np.log(count / len(scores) / share)
    return Scaling(jnp.float32(offset), jnp.float32(decay))


def _mix(
    sets: Mapping[str, Samples],
    weights: Mapping[str, float],
    rng: np.random.Generator,
    without_fold: int | None = None,
) -> dict[str, np.ndarray]:
    """A fixed number of rows, drawn from each set in proportion to its weight."""
    chances = np.concatenate(
        [
            (s.origin % FOLDS != without_fold) * weights[kind] / len(s.origin)
            for kind, s in sets.items()
        ]
    )
    rows = rng.choice(len(chances), _TRAINING_ROWS, p=chances / chances.sum())
    return jax.tree.map(
        lambda *parts: np.concatenate(parts)[rows], *(s.values for s in sets.values())
    )


def fuse(
    benign: Mapping[str, Samples],
    probes: Mapping[str, Samples],
    wiring: Mapping[str, Sequence[str]],
    key: jax.Array,
    shares: Mapping[str, float] = SHARES,
) -> Fusion:
    """Fit each channel that `wiring` gives signals to. Without probes nothing is rehearsed."""
    rng, clean = numpy_rng(key), benign["clean"]
    used = {name for names in wiring.values() for name in names}
    usual = _mix(benign, _USUAL_WEIGHTS, rng)
    scalings = {name: _by_upper_tail(usual[name]) for name in used}
    on_host = jax.tree.map(np.asarray, scalings)

    def matrix(values: Values, names: Sequence[str]) -> np.ndarray:
        return np.concatenate([on_host[name](values[name]) for name in names], axis=1)

    def folds(
        sets: Mapping[str, Samples], weights: Mapping[str, float], names: Sequence[str]
    ) -> np.ndarray:
        return np.stack([matrix(_mix(sets, weights, rng, fold), names) for fold in range(FOLDS)])

    probe_count = sum(len(samples.origin) for samples in probes.values())
    channels = {}
    for channel, names in wiring.items():
        head: Callable[[jax.Array], jax.Array]
        if not names:
            continue
        z = jnp.asarray(matrix(clean.values, names))
        if channel != "rehearsed":
            head = OneClass.fit(matrix(usual, names))
            scores = np.asarray(jax.jit(OneClass.__call__)(head, z))
        elif probe_count >= _FEWEST_PROBES:
            harmless = folds(benign, _HARMLESS_WEIGHTS, names)
            head = networks = fit_rehearsed(harmless, folds(probes, PROBE_WEIGHTS, names), key)
            scores = np.asarray(networks.by_fold(z))[np.arange(len(z)), clean.origin % FOLDS]
        else:
            continue
        channels[channel] = Channel(
            head, _by_exponential_tail(scores, shares[channel]), tuple(names)
        )
    return Fusion(scalings, channels)
