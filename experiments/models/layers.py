"""The few layers that every image network here is made of. Images are channels-last, in 0..1."""

import jax
import jax.numpy as jnp
from flax import nnx


def standardise(x: jax.Array) -> jax.Array:
    return (x - 0.5) * 4.0


def max_pool(x: jax.Array) -> jax.Array:
    """2x2 max pooling, from slices: on CPU its gradient is twice as fast as `reduce_window`'s."""
    rows = jnp.maximum(x[:, :-1:2], x[:, 1::2])
    return jnp.maximum(rows[:, :, :-1:2], rows[:, :, 1::2])


def global_mean(x: jax.Array) -> jax.Array:
    return x.mean(axis=(1, 2))


def conv_norm(
    inputs: int, outputs: int, rngs: nnx.Rngs, *, size: int = 3, stride: int = 1, groups: int = 1
) -> tuple[nnx.Conv, nnx.BatchNorm]:
    padding = (size - 1) // 2
    conv = nnx.Conv(
        inputs,
        outputs,
        (size, size),
        stride,
        padding=padding,
        use_bias=False,
        feature_group_count=groups,
        rngs=rngs,
    )
    return conv, nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs)


class Residual(nnx.Module):
    """The basic block of He et al. (2016), or with `groups` the bottleneck of ResNeXt."""

    def __init__(
        self, inputs: int, outputs: int, rngs: nnx.Rngs, *, stride: int = 1, groups: int = 0
    ) -> None:
        if groups:
            inner = outputs // 2
            self.body = nnx.Sequential(
                *conv_norm(inputs, inner, rngs, size=1),
                nnx.relu,
                *conv_norm(inner, inner, rngs, stride=stride, groups=groups),
                nnx.relu,
                *conv_norm(inner, outputs, rngs, size=1),
            )
        else:
            self.body = nnx.Sequential(
                *conv_norm(inputs, outputs, rngs, stride=stride),
                nnx.relu,
                *conv_norm(outputs, outputs, rngs),
            )
        reshapes = stride != 1 or inputs != outputs
        projection = conv_norm(inputs, outputs, rngs, size=1, stride=stride) if reshapes else ()
        self.shortcut = nnx.Sequential(*projection)

    def __call__(self, x: jax.Array) -> jax.Array:
        return nnx.relu(self.body(x) + self.shortcut(x))
