"""The models that are timed, each with 30 checkpoints, two detectors and PyTorch twins.

Only the small CNN is trained. Time does not depend on the weights' values, so the others' are
random around a start.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from flax import nnx

import trait_jax as tj
from experiments.benchmarks.drifting import Drifting
from experiments.models import text
from experiments.models.images import resnet18
from experiments.models.pytorch import to_torch
from experiments.models.recurrent import BayesianLSTM
from trait_jax.arrays import PyTree, take
from trait_jax.models import NNXApply

CHECKPOINTS = 30
SERVING_BUDGET = 2
_BERT = "google/bert_uncased_L-2_H-128_A-2"


class Subject(NamedTuple):
    """`arguments` turns a batch into those of a twin, and `vmaps` is the most that it can map."""

    history: tj.History
    detector: tj.Detector
    lean: tj.Detector
    x: PyTree
    twins: list[Any]
    arguments: Callable[[PyTree], tuple[Any, ...]]
    vmaps: int


def _run(model: nnx.Module, task: str = "classification") -> tj.History:
    checkpoints: Any = Drifting(model, CHECKPOINTS)
    return tj.History.from_params(model, checkpoints, task=task).keep()


def _picture_twins(history: tj.History) -> list[Any]:
    assert isinstance(history.apply, NNXApply)
    weights = [history.weights(rank) for rank in range(len(history) - 1)] + [history.deployed]
    return [to_torch(history.apply.model(own)) for own in weights]


def _channels_first(x: np.ndarray) -> tuple[Any, ...]:
    return (torch.from_numpy(x).permute(0, 3, 1, 2),)


class _Recurrent(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = torch.nn.LSTM(8, 64, batch_first=True), torch.nn.Linear(64, 1)

    def forward(self, x: Any) -> Any:
        return self.head(self.lstm(x)[1][0][0])


def _fitted(history: tj.History, x: PyTree, *rest: Any) -> Subject:
    few = take(x, np.s_[:64])
    default, lean = (tj.fit(history, few, 0.2, 0, budget=b) for b in (None, SERVING_BUDGET))
    return Subject(history, default, lean, x, *rest)


def subjects(
    history: tj.History, detector: tj.Detector, lean: tj.Detector, x: np.ndarray
) -> Iterator[tuple[str, Subject]]:
    """The arguments are the small CNN's."""
    from transformers import BertForSequenceClassification

    yield (
        "small CNN",
        Subject(history, detector, lean, x, _picture_twins(history), _channels_first, 32),
    )

    # Both networks show the detector 128 features, so the small one's scorer serves for timing.
    large = _run(resnet18(3, 10, nnx.Rngs(0)))
    default, cheap = (
        replace(d, history=large.keep(range(len(d.history) - 1), "difference"))
        for d in (detector, lean)
    )
    yield "ResNet18", Subject(large, default, cheap, x, _picture_twins(large), _channels_first, 1)
    del large, default, cheap

    rng, folder = np.random.default_rng(0), text.pretrained(_BERT)
    tokens = {
        "ids": rng.integers(1000, 9000, (256, 32), np.int32),
        "mask": np.ones((256, 32), bool),
    }
    twins = [
        BertForSequenceClassification.from_pretrained(folder).eval() for _ in range(CHECKPOINTS)
    ]
    yield (
        "small BERT with LoRA",
        _fitted(
            _run(text.Encoder(folder, 2, nnx.Rngs(0), rank=8)),
            tokens,
            twins,
            lambda x: tuple(map(torch.from_numpy, jax.tree.leaves(x))),
            0,
        ),
    )
    yield (
        "LSTM",
        _fitted(
            _run(BayesianLSTM(8, nnx.Rngs(0)), "regression"),
            rng.standard_normal((256, 48, 8), np.float32).cumsum(axis=1) / 7,
            [_Recurrent().eval() for _ in range(CHECKPOINTS)],
            lambda x: (torch.from_numpy(x),),
            0,
        ),
    )
