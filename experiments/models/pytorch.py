"""A PyTorch copy of a network, for ART, foolbox and the benchmarks. It takes channels first."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np
import torch
from flax import nnx
from torch import nn

from experiments.models import layers


class _Function(nn.Module):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x)


class _Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


_FUNCTIONS: dict[Any, Callable[[Any], Any]] = {
    nnx.relu: torch.relu,
    # ART's Boundary attack sends float64 under NumPy 2.
    layers.standardise: lambda x: layers.standardise(x.float()),
    layers.max_pool: lambda x: nn.functional.max_pool2d(x, 2),
    layers.global_mean: lambda x: x.mean(dim=(2, 3)),
}


def _filled(module: nn.Module, **arrays: Any) -> nn.Module:
    for name, array in arrays.items():
        getattr(module, name).data = torch.from_numpy(np.array(array[...], order="C"))
    return module


@singledispatch
def _convert(layer: Any) -> nn.Module:
    return _Function(_FUNCTIONS[layer])


@_convert.register
def _(layer: nnx.Sequential) -> nn.Module:
    return nn.Sequential(*map(_convert, layer.layers))


@_convert.register
def _(layer: layers.Residual) -> nn.Module:
    return _Residual(_convert(layer.body), _convert(layer.shortcut))


@_convert.register
def _(layer: nnx.Conv) -> nn.Module:
    geometry: Any = layer.kernel_size, layer.strides, layer.padding
    conv = nn.Conv2d(
        layer.in_features, layer.out_features, *geometry[:3], groups=layer.feature_group_count
    ).requires_grad_(False)
    conv.bias = None
    return _filled(conv, weight=layer.kernel[...].transpose(3, 2, 0, 1))


@_convert.register
def _(layer: nnx.BatchNorm) -> nn.Module:
    norm = nn.BatchNorm2d(layer.num_features, eps=layer.epsilon)
    return _filled(
        norm, weight=layer.scale, bias=layer.bias, running_mean=layer.mean, running_var=layer.var
    )


@_convert.register
def _(layer: nnx.Linear) -> nn.Module:
    linear = nn.Linear(layer.in_features, layer.out_features)
    return _filled(linear, weight=layer.kernel[...].T, bias=layer.bias)


def to_torch(model: nnx.Module) -> nn.Module:
    """The copy, in inference mode and in the memory layout that is fastest on CPU."""
    copy: Any = _convert(model).eval().requires_grad_(False)
    return copy.to(memory_format=torch.channels_last)
