"""Image classifiers. `width` is the number of channels in the first layer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from flax import nnx

from experiments.models.layers import Residual, conv_norm, global_mean, max_pool, standardise


def cnn(channels: int, classes: int, rngs: nnx.Rngs, width: int = 32) -> nnx.Sequential:
    """A small residual network: 0.39M parameters and 14M multiply-adds on CIFAR-10."""
    return nnx.Sequential(
        standardise,
        *conv_norm(channels, width, rngs, size=4, stride=2),
        nnx.relu,
        *conv_norm(width, 2 * width, rngs),
        max_pool,
        nnx.relu,
        *conv_norm(2 * width, 4 * width, rngs),
        max_pool,
        nnx.relu,
        Residual(4 * width, 4 * width, rngs),
        global_mean,
        nnx.Linear(4 * width, classes, rngs=rngs),
    )


def resnet18(channels: int, classes: int, rngs: nnx.Rngs, width: int = 64) -> nnx.Sequential:
    """ResNet18 with the 3x3 stem that is usual for 32x32 images."""
    layers: list[Any] = [standardise, *conv_norm(channels, width, rngs), nnx.relu]
    inputs = width
    for stage in range(4):
        outputs = width * 2**stage
        layers.append(Residual(inputs, outputs, rngs, stride=2 if stage else 1))
        layers.append(Residual(outputs, outputs, rngs))
        inputs = outputs
    return nnx.Sequential(*layers, global_mean, nnx.Linear(inputs, classes, rngs=rngs))


def resnext50(channels: int, classes: int, rngs: nnx.Rngs, width: int = 64) -> nnx.Sequential:
    """ResNeXt50 (Xie et al. 2017), with groups of four channels in its first stage."""
    layers: list[Any] = [standardise, *conv_norm(channels, width, rngs, size=7, stride=2)]
    layers += [nnx.relu, max_pool]
    inputs = width
    for stage, depth in enumerate((3, 4, 6, 3)):
        for block in range(depth):
            outputs, stride = 4 * width * 2**stage, 2 if stage and not block else 1
            layers.append(Residual(inputs, outputs, rngs, stride=stride, groups=width // 2))
            inputs = outputs
    return nnx.Sequential(*layers, global_mean, nnx.Linear(inputs, classes, rngs=rngs))


def _vgg(
    stages: Sequence[Sequence[int]], channels: int, classes: int, rngs: nnx.Rngs, width: int
) -> nnx.Sequential:
    layers: list[Any] = [standardise]
    for stage in stages:
        for multiple in stage:
            layers += [*conv_norm(channels, multiple * width, rngs), nnx.relu]
            channels = multiple * width
        layers.append(max_pool)
    return nnx.Sequential(*layers, global_mean, nnx.Linear(channels, classes, rngs=rngs))


MODELS: dict[str, Callable[..., nnx.Sequential]] = {
    "cnn": cnn,
    "resnet18": resnet18,
    "resnext50": resnext50,
    "vgg": partial(_vgg, [[1], [2], [4, 4], [8, 8]], width=16),
    "vgg16": partial(_vgg, [[1, 1], [2, 2], [4, 4, 4], [8, 8, 8], [8, 8, 8]], width=64),
}
