"""Our text encoder beside PyTorch's, on real weights: `python -m experiments.encoder_parity`.

It needs the `compare` extra.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from flax import nnx
from transformers import AutoModel

from experiments.command import Common, main, provenance, publish, records
from experiments.data import sst2
from experiments.models import text

_SENTENCES = ["A quiet, patient film.", "It never finds a reason to exist, and knows it.", "Fine."]


@dataclass(frozen=True)
class Settings(Common):
    """Compare the logits of both encoders under one random head."""

    models: tuple[str, ...] = ("google/bert_uncased_L-2_H-128_A-2", "distilbert/distilroberta-base")


def both_logits(folder: Path, x: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    ours, theirs = text.Encoder(folder, 2, nnx.Rngs(0), rank=8), AutoModel.from_pretrained(folder)
    ids = np.where(x["mask"], x["ids"], theirs.config.pad_token_id)
    with torch.inference_mode():
        pooled = theirs.eval()(torch.from_numpy(ids), torch.from_numpy(x["mask"])).pooler_output
    return np.asarray(ours(x)), pooled.numpy() @ np.asarray(ours.head[...])  # type: ignore[arg-type]


def parity(settings: Settings) -> None:
    trials = []
    for name in settings.models:
        folder = text.pretrained(name)
        ours, theirs = both_logits(folder, sst2.encode(text.tokenizer(folder), _SENTENCES))
        sizes = {"largest logit": np.abs(theirs).max(), "largest gap": np.abs(ours - theirs).max()}
        trials.append({"model": name} | {key: f"{size:.2g}" for key, size in sizes.items()})
    results = {"about": provenance(settings), "trials": trials}
    publish(settings.folder("encoder-parity"), results, f"# Encoders\n\n{records(trials)}")


if __name__ == "__main__":
    main(parity, Settings)
