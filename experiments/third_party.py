"""ART's and foolbox's own attacks, run on a PyTorch copy of the target."""

from typing import Any

import numpy as np

import trait_jax as tj
from trait_jax.models import NNXApply


def _torch_target(history: tj.History) -> Any:
    from experiments.models.pytorch import to_torch

    assert isinstance(history.apply, NNXApply)
    return to_torch(history.apply.model(history.deployed))


def _channels_first(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2))


def art(
    history: tj.History, x: np.ndarray, y: np.ndarray, seed: int, *, name: str, **settings: Any
) -> np.ndarray:
    """The class `name` of `art.attacks.evasion`, at its defaults but for `settings`."""
    import torch
    from art.attacks import evasion
    from art.estimators.classification import PyTorchClassifier

    np.random.seed(seed)  # noqa: NPY002 (ART draws from the global generator)
    x, classes = _channels_first(x), history.target(x[:1]).shape[1]
    victim = PyTorchClassifier(
        _torch_target(history),
        torch.nn.CrossEntropyLoss(),
        x.shape[1:],
        classes,
        clip_values=(0, 1),
    )
    # Given no labels ART uses the predictions, which are right here, and JSMA picks a target.
    return getattr(evasion, name)(victim, **settings).generate(x).transpose(0, 2, 3, 1)


def foolbox(
    history: tj.History,
    x: np.ndarray,
    y: np.ndarray,
    seed: int,
    *,
    name: str,
    eps: float | None = None,
    **settings: Any,
) -> np.ndarray:
    """The class `name` of `foolbox.attacks`, at its defaults but for `settings`."""
    import foolbox
    import torch

    torch.manual_seed(seed)
    victim = foolbox.PyTorchModel(_torch_target(history), bounds=(0, 1), device="cpu")
    inputs, labels = torch.from_numpy(_channels_first(x)), torch.from_numpy(y.astype(np.int64))
    result = getattr(foolbox.attacks, name)(**settings)(victim, inputs, labels, epsilons=eps)[1]
    return result.detach().numpy().transpose(0, 2, 3, 1)
