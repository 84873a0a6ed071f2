"""Foretells the target's outputs and hidden features from what the other checkpoints saw."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trait_jax.recipes.fused.rehearsed import FOLDS

_RIDGES = (0.03, 0.3, 3.0, 30.0)
_FLOOR = 0.01
_ROWS_PER_FEATURE = 10


class Observed(NamedTuple):
    """The outputs and last hidden features of the target, and of the other checkpoints."""

    outputs: Float[Array, "batch output"]
    features: Float[Array, "batch feature"]
    their_outputs: Float[Array, "batch output checkpoint"]
    their_features: Float[Array, "batch predictor"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Forecast:
    """A blend of the checkpoints' outputs, corrected by a ridge regression on their features.

    A regression flatters the rows it was fitted on, so the rehearsal reads each benign input, and
    whatever is made from it, with the weights that left its fold out.

    Attributes:
        whitening: Evens out the errors in the hidden features. With few inputs it flatters them
            too, so each fold then gets one without it.
        spreads: Foretells the logarithm of those errors' size.
    """

    blend: Float[Array, " checkpoint"]
    weights: Float[Array, "fold predictor+1 output+feature"]
    whitening: Float[Array, "*fold feature feature"]
    spreads: Float[Array, "fold predictor+1 1"]

    def errors(self, seen: Observed, fold: jax.Array) -> tuple[jax.Array, jax.Array]:
        """In the outputs; and the log size of those in the features, less its forecast."""

        def expected(weights: jax.Array) -> jax.Array:
            every = seen.their_features @ weights[:, :-1] + weights[:, -1:]
            return every[fold, jnp.arange(len(fold))]

        errors = _wanted(seen, self.blend) - expected(self.weights)
        outputs, features = jnp.split(errors, [seen.outputs.shape[1]], axis=1)
        return outputs, _log_size(features, self.whitening, fold) - expected(self.spreads)[:, 0]

    def pooled(self) -> "Forecast":
        """One set of weights, for inputs that belong to no fold."""
        weights, spreads = (w.mean(axis=0, keepdims=True) for w in (self.weights, self.spreads))
        whitening = self.whitening[0] if self.whitening.ndim == 3 else self.whitening
        return Forecast(self.blend, weights, whitening, spreads)

    @classmethod
    def fit(cls, seen: Observed, origin: np.ndarray) -> "Forecast":
        votes = np.asarray(seen.their_outputs, float).reshape(seen.outputs.size, -1)
        blend = np.linalg.lstsq(votes - votes.mean(axis=0), np.ravel(seen.outputs), rcond=1e-3)[0]
        blend, outputs = jnp.asarray(blend, jnp.float32), seen.outputs.shape[1]
        ridge = _Ridge(np.asarray(seen.their_features, float), origin % FOLDS)
        wanted = np.asarray(_wanted(seen, blend), float)
        parts = [ridge(part) for part in np.split(wanted, [outputs], axis=1)]
        errors = parts[1][1]
        if len(np.unique(origin)) < _ROWS_PER_FEATURE * errors.shape[1]:
            whitening = np.stack([_whitening(errors[rest]) for rest in ridge.rest])
        else:
            whitening = _whitening(errors)
        spreads = ridge(np.asarray(_log_size(errors, whitening, ridge.fold), float)[:, None])[0]
        weights = np.concatenate([weights for weights, _ in parts], axis=-1)
        return cls(blend, *(jnp.asarray(a, jnp.float32) for a in (weights, whitening, spreads)))


def _wanted(seen: Observed, blend: jax.Array) -> jax.Array:
    return jnp.concatenate([seen.outputs - seen.their_outputs @ blend, seen.features], axis=1)


def _whitening(errors: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(errors.T @ errors / len(errors))
    return axes / np.sqrt(variances + _FLOOR * variances.sum() / max(1, len(axes)) + 1e-12)


def _log_size(errors: Any, whitening: Any, fold: Any) -> jax.Array:
    sizes = jnp.log(jnp.square(errors @ whitening).sum(axis=-1) + 1e-10)
    return sizes if sizes.ndim == 1 else sizes[fold, jnp.arange(len(fold))]


class _Ridge:
    """For each fold, a regression on the other folds. The strength is cross-validated."""

    def __init__(self, predictors: np.ndarray, fold: np.ndarray) -> None:
        self.fold, self.mean = fold, predictors.mean(axis=0)
        self.centred = predictors - self.mean
        self.rest = [fold != index for index in range(FOLDS)]
        self.spectra = [np.linalg.eigh(self.centred[r].T @ self.centred[r]) for r in self.rest]

    def __call__(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights, with the intercept last; and each row's error under its own fold's."""
        mean = wanted.mean(axis=0)
        products = [self.centred[rest].T @ (wanted[rest] - mean) for rest in self.rest]

        def solved(strength: float) -> tuple[np.ndarray, np.ndarray]:
            weights, errors = [], wanted - mean
            for (values, axes), product, rest in zip(
                self.spectra, products, self.rest, strict=True
            ):
                damped = values + strength * values.sum() / max(1, len(values)) + 1e-12
                slopes = axes / damped @ (axes.T @ product)
                errors[~rest] -= self.centred[~rest] @ slopes
                weights.append(np.vstack([slopes, mean - self.mean @ slopes]))
            return np.stack(weights), errors

        return min(map(solved, _RIDGES), key=lambda pair: np.square(pair[1]).sum())
