"""SST-2 (Socher et al. 2013), as tab-separated `sentence` and `label` columns."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from experiments.data.splits import Part, Splits, padded

TOKENS = 64


def _read(path: Path) -> tuple[list[str], list[int]]:
    """Nothing for a file without labels, such as GLUE's test set."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        rows = [row for row in rows if "label" in row]
        return [row["sentence"].strip() for row in rows], [int(row["label"]) for row in rows]
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot read {path} as SST-2: {error!r}") from error


def encode(tokenizer: Any, sentences: list[str]) -> dict[str, np.ndarray]:
    rows = [np.array(encoding.ids, np.int32) for encoding in tokenizer.encode_batch(sentences)]
    return padded(rows, "ids", TOKENS)


def load(folder: Path, tokenizer: Any) -> Splits:
    """The labelled sentences outside `train.tsv` are dealt at random to the other three parts."""
    train, dev, test = (_read(folder / f"{name}.tsv") for name in ("train", "dev", "test"))
    sentences, labels = train[0] + dev[0] + test[0], train[1] + dev[1] + test[1]
    places = np.random.default_rng(0).random(len(labels))
    places[: len(train[1])] = -1
    whole = Part(encode(tokenizer, sentences), np.array(labels, np.int32))
    return Splits.dealt("SST-2", whole, places, (0, 0.55, 0.65))
