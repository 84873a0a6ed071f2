"""Sentiment, the paper's sections 5.2 and 8.2: `python -m experiments.text --data FOLDER`."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from flax import nnx

import trait_jax as tj
from experiments import histories
from experiments.attack_rows import Row, attack
from experiments.command import main
from experiments.data import sst2
from experiments.models import text as encoders
from experiments.runner import Experiment, Sizes, run
from experiments.training import adamw

_MODELS = {
    (False, "default"): ("google/bert_uncased_L-2_H-128_A-2", adamw(10, 7e-5)),
    (False, "paper"): ("google-bert/bert-base-uncased", adamw(10, 2e-5)),
    (True, "default"): ("distilbert/distilroberta-base", adamw(4, 1.5e-3)),
    (True, "paper"): ("FacebookAI/roberta-base", adamw(10, 5e-4)),
}
_ATTACKS = {
    "PWWS": "pwws",
    "HotFlip": "hotflip",
    "TextBugger": "textbugger",
    "Universal triggers": "universal_triggers",
}


@dataclass(frozen=True, kw_only=True)
class Settings(Sizes):
    """Fine-tune a pretrained encoder, attack it, and run both recipes and the light rivals."""

    data: Path
    """A folder with train.tsv, dev.tsv and test.tsv."""
    lora: bool = False
    """Train LoRA adapters on RoBERTa, instead of the whole of BERT."""
    preset: Literal["default", "paper"] = "default"
    """`paper` is the base-size model for 10 epochs, and needs a GPU."""
    weights: str | None = None
    """A folder or a Hugging Face name, in place of the preset's pretrained model."""
    wordnet: Path = Path("/usr/share/wordnet")
    """WordNet's database files."""
    inputs: int = 300
    benign: int = 1440
    """The most sentences to fit and calibrate on, and the most to measure the FRR on."""


def rewritten(
    history: tj.History, x: Any, y: np.ndarray, seed: int, by: str, weights: str, wordnet: str
) -> dict[str, Any]:
    tokenizer = encoders.tokenizer(encoders.pretrained(weights))
    function = partial(getattr(tj.attacks.text, by), history.target, key=seed)
    if by in ("hotflip", "universal_triggers"):
        # Only whole words, so that the result is still a sentence.
        words = tokenizer.decode_batch([[i] for i in range(tokenizer.get_vocab_size())])
        spaced = words[tokenizer.encode("a b").ids[2]].startswith(" ")
        whole = [word.strip().isalpha() and word.startswith(" ") == spaced for word in words]
        result = function(x, y, reserved=np.flatnonzero(np.logical_not(whole)))
        return result.inputs | {"changed": result.distance}

    def encode(sentences: list[str]) -> Any:
        inputs = sst2.encode(tokenizer, sentences)
        return jax.tree.map(lambda a: a[:, : -(-inputs["mask"].sum(1).max() // 16) * 16], inputs)

    texts = tokenizer.decode_batch(
        [ids[m].tolist() for ids, m in zip(x["ids"], x["mask"], strict=True)]
    )
    result = function(texts, y, encode, synonyms=tj.attacks.text.wordnet(wordnet))
    return sst2.encode(tokenizer, result.texts) | {"changed": result.distance}


def text(settings: Settings) -> None:
    name, schedule = _MODELS[settings.lora, settings.preset]
    folder = encoders.pretrained(name := settings.weights or name)
    splits, most = sst2.load(settings.data, encoders.tokenizer(folder)), np.s_[: settings.benign]
    splits = replace(splits, benign=splits.benign.rows(most), reporting=splits.reporting.rows(most))
    if settings.lora and settings.preset == "default":
        splits = replace(splits, train=splits.train.rows(np.s_[::3]))
    model = encoders.Encoder(folder, 2, nnx.Rngs(settings.seed), rank=8 * settings.lora)
    history = histories.trained(model, splits, schedule, settings.seed, settings.work)
    rows = [
        Row(
            row,
            "common",
            attack("text", "rewritten", by=by, weights=name, wordnet=str(settings.wordnet)),
        )
        for row, by in list(_ATTACKS.items())[: 2 if settings.lora else 4]
    ]
    others, target = (
        sum(a.nbytes for a in jax.tree.leaves(t)) for t in (history.stack, history.deployed)
    )
    claim = "98.55 for PWWS and 98.24 for HotFlip" if settings.lora else "over 97 for each attack"
    remarks = (
        f"The other checkpoints add {others / target:.1%} to the target's weights. The share of "
        f"words is the median over the successes. The paper claims {claim}."
    )
    label, name = ("lora", f"{name} with LoRA") if settings.lora else ("text", name)
    rivals = "margin", "disagreement"
    run(Experiment(label, splits, history, name, rows, rivals=rivals, remarks=remarks), settings)


if __name__ == "__main__":
    main(text, Settings)
