"""Split conformal calibration: from benign scores to a threshold and p-values."""

import hashlib
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trait_jax.arrays import PyTree, count

_RECURRING_SHARE = 0.02
_FLOAT_NOISE = 1e-4


def _exact(frr: float) -> Fraction:
    if not 0 < frr < 1:
        raise ValueError(f"frr is a share between 0 and 1, such as 0.01 for 1%; got {frr}.")
    # As written, not as stored: 100 * (1 - 0.07) is a hair off 93 in floating point.
    return Fraction(str(frr))


def scores_needed(frr: float) -> int:
    """The fewest calibration scores that can promise this false-rejection rate."""
    return math.ceil(1 / _exact(frr)) - 1


def threshold(scores: Float[Array | np.ndarray, " benign"], frr: float) -> Float[Array, ""]:
    """The score of rank `ceil((n + 1) * (1 - frr))`.

    A fresh benign input scores strictly above it with probability at most `frr`.
    """
    if len(scores) < scores_needed(frr):
        raise ValueError(
            f"A false-rejection rate of {frr} needs at least {scores_needed(frr)} benign inputs "
            f"for calibration, and there are {len(scores)}."
        )
    return jnp.sort(scores)[math.ceil((len(scores) + 1) * (1 - _exact(frr))) - 1]


def p_values(
    sorted_scores: Float[Array, " benign"], scores: Float[Array, " batch"]
) -> Float[Array, " batch"]:
    """The share of benign inputs, this one counted among them, that score at least as high."""
    n = len(sorted_scores)
    return (n - jnp.searchsorted(sorted_scores, scores, side="left") + 1) / (n + 1)


def lift_ties(scores: Float[Array, " benign"]) -> Float[Array, " benign"]:
    """The scores sorted, with tied ones raised by a float's noise.

    A tie is an input that recurs. Its score can move in the last digits with the batch it comes
    in, and if it sat exactly on the threshold, every copy of it would then be rejected.
    """
    values, counts = np.unique(np.asarray(scores), return_counts=True)
    lift = _FLOAT_NOISE * np.maximum(np.abs(values), np.median(np.abs(values)))
    return jnp.sort(np.repeat(np.where(counts > 1, values + lift, values), counts))


def split(benign: PyTree, rng: np.random.Generator, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Deal the rows at random into a half to fit on, or about `most`, and the rest to calibrate on.

    Copies of an input stay together, since one that was fitted on would calibrate too low. An
    input common enough to recur in service is dealt like any other row.
    """
    total, leaves = count(benign), jax.tree.leaves(benign)
    digests = [
        hashlib.sha256(b"".join(leaf[row].tobytes() for leaf in leaves)).hexdigest()
        for row in range(total)
    ]
    _, first, group, sizes = np.unique(
        digests, return_index=True, return_inverse=True, return_counts=True
    )
    leader = np.where(sizes[group] > _RECURRING_SHARE * total, np.arange(total), first[group])
    place = rng.permutation(total)[leader]
    calibrates = place >= np.sort(place)[min(most, total // 2)]
    return np.flatnonzero(~calibrates), np.flatnonzero(calibrates)
