"""Attacks that replace a sentence's words, one at a time."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from jax.typing import ArrayLike
from scipy.special import expit, softmax
from tqdm import tqdm

from trait_jax.arrays import Key, PyTree, as_key, numpy_rng
from trait_jax.attacks.text._result import Judge, TextResult
from trait_jax.attacks.text._wordnet import wordnet
from trait_jax.models import Model
from trait_jax.tasks import Task

Encode = Callable[[list[str]], PyTree]
Synonyms = Callable[[str], Sequence[str]]

_LOOKALIKES = dict(zip("oliaesgtbmn", "011@35976nm", strict=True))
_FUNCTION_WORDS = re.compile(
    "a|an|the|and|or|but|not|no|of|in|on|at|to|by|as|for|with|from|it|its|i|he|she|we|they|you|is"
    "|are|was|be|has|have|do|does|can|will|may|that|this|so|up|out|who|s|t|re|ve|ll|d|m|n",
    re.IGNORECASE,
)


class _Sentence:
    """A text in pieces, of which `places` are the words that may change."""

    def __init__(self, text: str, label: int, judge: Judge, encode: Encode) -> None:
        self.pieces = re.split(r"(\w+)", text)
        self.words = range(1, len(self.pieces), 2)
        self.places = [i for i in self.words if not _FUNCTION_WORDS.fullmatch(self.pieces[i])]
        self._label, self._judge, self._encode = label, judge, encode

    def trying(self, edits: list[tuple[int, str]]) -> tuple[np.ndarray, np.ndarray]:
        """The label's log-odds after each edit alone, and whether the model is then fooled."""
        texts = ["".join([*self.pieces[:i], new, *self.pieces[i + 1 :]]) for i, new in edits]
        return self._judge(self._encode(texts), np.full(len(texts), self._label))

    def deletions(self) -> tuple[float, np.ndarray]:
        """The log-odds now, and without each word."""
        odds = self.trying([(0, self.pieces[0]), *((place, "") for place in self.places)])[0]
        return odds[0], odds[1:]


def _rewrite(
    plan: Callable[[_Sentence], Iterable[tuple[int, list[str]]]],
    judge: Judge,
    encode: Encode,
    texts: Sequence[str],
    y: ArrayLike,
    most_changed: float,
) -> TextResult:
    """At each place of the plan, take the best candidate if it helps, until the model is fooled."""
    if isinstance(texts, str) or not len(texts) or not all(isinstance(t, str) for t in texts):
        raise TypeError("Expected a list of sentences.")
    texts, skipped = list(texts), judge.skipped(encode(list(texts)), y)
    labels, changed = np.ravel(y).astype(int), np.zeros(len(texts))
    for row in tqdm(np.flatnonzero(~skipped), "Rewriting", delay=3, mininterval=1):
        sentence, lowest, edits = _Sentence(texts[row], labels[row], judge, encode), np.inf, 0
        for place, candidates in plan(sentence):
            odds, fooled = sentence.trying([(place, word) for word in candidates])
            if odds[best := int(odds.argmin())] < lowest:
                sentence.pieces[place], lowest, edits = candidates[best], odds[best], edits + 1
                if fooled[best] or edits + 1 > most_changed * len(sentence.words):
                    break
        texts[row], changed[row] = "".join(sentence.pieces), edits / max(1, len(sentence.words))
    return judge.result(encode(texts), labels, changed, skipped, texts)


def pwws(
    model: Model,
    texts: Sequence[str],
    y: ArrayLike,
    encode: Encode,
    *,
    synonyms: Synonyms | None = None,
    most_changed: float = 0.5,
    task: str | Task = "classification",
    key: Key = None,
) -> TextResult:
    """Probability-weighted word saliency (Ren et al. 2019). Nothing in it is random.

    A word's saliency is taken by deleting it, since a tokenizer need not have an unknown token.

    Args:
        encode: From a list of sentences to a batch for the model.
        synonyms: By default `wordnet()`.
        most_changed: The largest share of a sentence's words; at least one may change.
    """
    look_up = synonyms or wordnet()

    def plan(sentence: _Sentence) -> Iterator[tuple[int, list[str]]]:
        edits = [(i, word) for i in sentence.places for word in look_up(sentence.pieces[i])]
        if not edits:
            return
        now, without = sentence.deletions()
        saliency = dict(zip(sentence.places, softmax(expit(now) - expit(without)), strict=True))
        best = {}
        for fall, (place, word) in sorted(
            zip(expit(now) - expit(sentence.trying(edits)[0]), edits, strict=True)
        ):
            best[place] = saliency[place] * fall, word
        for place in sorted(best, key=best.__getitem__, reverse=True):
            yield place, [best[place][1]]

    return _rewrite(plan, Judge(model, task), encode, texts, y, most_changed)


def textbugger(
    model: Model,
    texts: Sequence[str],
    y: ArrayLike,
    encode: Encode,
    *,
    synonyms: Synonyms | None = None,
    most_changed: float = 0.5,
    task: str | Task = "classification",
    key: Key = None,
) -> TextResult:
    """Black-box TextBugger (Li et al. 2019): the most telling words get a typo or a synonym.

    The arguments are those of `pwws`. Synonyms stand in for the paper's GloVe neighbours, and
    `most_changed` for its sentence encoder.
    """
    look_up, rng = synonyms or wordnet(), numpy_rng(as_key(key))

    def bugs(word: str) -> list[str]:
        found = list(rng.permutation(look_up(word))[:5])
        if len(word) > 2:
            i, j = rng.integers(1, len(word) - 1, 2)
            found += [f"{word[:i]} {word[i:]}", word[:j] + word[j + 1 :]]
            found.append(word[:i] + word[i + 1] + word[i] + word[i + 2 :])
        if letters := [i for i, letter in enumerate(word) if letter in _LOOKALIKES]:
            i = rng.choice(letters)
            found.append(word[:i] + _LOOKALIKES[word[i]] + word[i + 1 :])
        return [str(bug) for bug in found if bug != word]

    def plan(sentence: _Sentence) -> Iterator[tuple[int, list[str]]]:
        for index in sentence.deletions()[1].argsort():
            if candidates := bugs(sentence.pieces[place := sentence.places[index]]):
                yield place, candidates

    return _rewrite(plan, Judge(model, task), encode, texts, y, most_changed)
