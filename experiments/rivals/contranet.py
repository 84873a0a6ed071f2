"""A small ContraNet (Yang et al. 2022): redraw the input as its predicted class, and compare.

It departs from its paper in having no GAN. A class-conditional autoencoder does the redrawing, at
half the size, so of the three similarity measures only the deep metric and SSIM remain.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import trait_jax as tj
from experiments import histories
from experiments.data.splits import Splits
from experiments.models.images import cnn
from experiments.training import Schedule
from trait_jax.arrays import flat, in_batches
from trait_jax.models import Model
from trait_jax.recipes import Reading
from trait_jax.recipes.scaling import Scaling


def _perceptron(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Sequential:
    first, second = nnx.Linear(inputs, 256, rngs=rngs), nnx.Linear(256, outputs, rngs=rngs)
    return nnx.Sequential(first, nnx.relu, second)


class _Redrawing(nnx.Module):
    """Draws an input as every class. Gives each drawing's deep similarity, SSIM and error."""

    def __init__(self, shape: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> None:
        values = shape[0] // 2 * (shape[1] // 2) * shape[2]
        self.encode = _perceptron(values, 16, rngs)  # Too narrow to carry the class itself.
        self.widen, self.draw = nnx.Linear(16, 256, rngs=rngs), nnx.Linear(256, values, rngs=rngs)
        self.styles = nnx.Param(0.5 * jax.random.normal(rngs.params(), (2, classes, 256)))
        self.embed_input = cnn(shape[2], 32, rngs, width=16)
        self.embed_drawing = _perceptron(values, 32, rngs)

    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        half = len(x), x.shape[1] // 2, x.shape[2] // 2, x.shape[3]
        small = flat(jax.image.resize(x, half, "linear"))[:, None]
        code = self.widen(jnp.tanh(self.encode(small - 0.5)))
        drawn = 0.5 + 0.3 * self.draw(nnx.relu(code * (1 + self.styles[0]) + self.styles[1]))
        embedded = self.embed_drawing(4 * jax.lax.stop_gradient(drawn - 0.5))
        deep = (embedded * self.embed_input(x)[:, None]).mean(axis=-1)
        a, b = small.mean(axis=-1), drawn.mean(axis=-1)
        covariance = (small * drawn).mean(axis=-1) - a * b
        ssim = (2 * a * b + 1e-4) / (a**2 + b**2 + 1e-4) * (2 * covariance + 9e-4)
        ssim /= small.var(axis=-1) + drawn.var(axis=-1) + 9e-4
        return 4 * deep, ssim, jnp.square(drawn - small).mean(axis=-1)

    def loss(self, outputs: tuple[jax.Array, ...], y: jax.Array) -> jax.Array:
        """The drawing of the true class must be faithful, and the most similar of them all."""
        error = outputs[2][jnp.arange(len(y)), y]
        return 30 * error + optax.softmax_cross_entropy_with_integer_labels(outputs[0], y)


def _dissimilarities(redraw: Model, outputs: jax.Array, x: jax.Array) -> jax.Array:
    deep, ssim, _ = redraw(x)
    both = jnp.stack([jax.nn.log_softmax(deep), ssim], axis=-1)
    return -both[jnp.arange(len(x)), outputs.argmax(axis=1)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ContraNet:
    redraw: Model
    scaling: Scaling
    weights: jax.Array

    def __call__(self, history: tj.History, x: jax.Array) -> Reading:
        outputs = history.target(x)
        measures = self.scaling(_dissimilarities(self.redraw, outputs, x))
        return Reading(outputs, (measures * self.weights).max(axis=1), {})


def candidates(
    history: tj.History, splits: Splits, epochs: int, seed: int, work: Path
) -> Iterator[tuple[str, ContraNet]]:
    model = _Redrawing(splits.train.x.shape[1:], int(splits.train.y.max()) + 1, nnx.Rngs(seed))
    schedule = Schedule(epochs, learning_rate=4e-3, weight_decay=0.02, optimizer="adamw")
    redraw, x = (
        histories.trained(model, splits, schedule, seed, work).target,
        splits.tuning.x[-1000:],
    )
    scaling = Scaling.fit(_dissimilarities(redraw, in_batches(history.target, x), x))
    for weight in (0.0, 0.5, 1.0):
        yield f"SSIM weighted {weight}", ContraNet(redraw, scaling, jnp.array([1, weight]))
