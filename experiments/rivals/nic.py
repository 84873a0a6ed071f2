"""NIC (Ma et al. 2019): one-class SVMs on each layer's values, and on how layers follow each other.

It departs from its paper in scale: a layer is averaged onto a 2x2 grid, and the SVMs see 2,000
training inputs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import OneClassSVM

import trait_jax as tj
from experiments.attack_rows import victims
from experiments.data.splits import Part
from trait_jax.arrays import flat, in_batches
from trait_jax.compiling import jit
from trait_jax.layers import look_inside
from trait_jax.recipes import Reading
from trait_jax.recipes.scaling import Scaling


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _SVM:
    vectors: jax.Array
    weights: jax.Array
    gamma: jax.Array

    @classmethod
    def fit(cls, x: np.ndarray, nu: float, sharpness: float) -> "_SVM":
        gamma = sharpness / float(np.var(x, axis=0).sum() + 1e-9)
        svm, weights = OneClassSVM(nu=nu, gamma=gamma).fit(x), np.zeros(len(x), np.float32)
        weights[svm.support_] = svm.dual_coef_[0] / svm.dual_coef_.sum()
        return cls(jnp.asarray(x), jnp.asarray(weights), jnp.asarray(gamma))

    def __call__(self, x: jax.Array | np.ndarray) -> jax.Array:
        """Higher is more normal."""
        squares = (
            (x**2).sum(axis=1)[:, None] - 2 * x @ self.vectors.T + (self.vectors**2).sum(axis=1)
        )
        return jnp.exp(-self.gamma * squares) @ self.weights


@jit
def _layers(history: tj.History, x: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
    def pooled(layer: jax.Array) -> jax.Array:
        small = (len(layer), *[2] * (layer.ndim - 2), layer.shape[-1])
        return flat(jax.image.resize(layer, small, "linear"))

    inside = look_inside(history.target, x)
    return inside.outputs, list(map(pooled, inside.layers[1:]))


def _invariants(
    outputs: jax.Array, layers: list[jax.Array], scalings: list[Scaling], heads: list[tuple]
) -> list[jax.Array]:
    """The value invariants' inputs, and then the provenance invariants'."""
    values = [scaling(layer) for scaling, layer in zip(scalings, layers, strict=True)]
    logits = [v @ w + b for v, (w, b) in zip(values, heads, strict=True)] + [outputs]
    return values + [jnp.hstack(list(map(jax.nn.softmax, pair))) for pair in pairwise(logits)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class NIC:
    scalings: list[Scaling]
    heads: list[tuple]
    svms: list[_SVM]
    scaling: Scaling
    joint: _SVM | None

    def __call__(self, history: tj.History, x: jax.Array) -> Reading:
        outputs, layers = _layers(history, x)
        pairs = zip(self.svms, _invariants(outputs, layers, self.scalings, self.heads), strict=True)
        normal = self.scaling(jnp.stack([svm(values) for svm, values in pairs], axis=1))
        score = -normal.min(axis=1) if self.joint is None else -jnp.log(self.joint(normal) + 1e-30)
        return Reading(outputs, score, {})


def candidates(history: tj.History, train: Part) -> Iterator[tuple[str, NIC]]:
    x, y = victims(history, train, 4000)
    outputs, layers = in_batches(lambda rows: _layers(history, rows), x)
    scalings, heads = list(map(Scaling.fit, layers)), []
    for scaling, layer in zip(scalings, layers, strict=True):
        derived = LogisticRegression(C=0.02, max_iter=300).fit(np.asarray(scaling(layer)), y)
        heads.append((jnp.asarray(derived.coef_.T, float), jnp.asarray(derived.intercept_, float)))
    halves = [
        np.split(np.asarray(v), [len(y) // 2])
        for v in _invariants(outputs, layers, scalings, heads)
    ]
    for nu, sharpness in product((0.1, 0.5), (1.0, 5.0)):
        svms = [_SVM.fit(first, nu, sharpness) for first, _ in halves]
        normal = jnp.stack([svm(pair[1]) for svm, pair in zip(svms, halves, strict=True)], axis=1)
        scaling = Scaling.fit(normal)
        joint = _SVM.fit(np.asarray(scaling(normal)), nu, 1.0)
        for name, last in (("a joint SVM", joint), ("the worst invariant", None)):
            yield f"nu {nu}, gamma x{sharpness}, {name}", NIC(scalings, heads, svms, scaling, last)
