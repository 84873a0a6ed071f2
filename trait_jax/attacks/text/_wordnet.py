"""Synonyms from WordNet's database files (Miller 1995)."""

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path


def wordnet(folder: str | os.PathLike[str] = "/usr/share/wordnet") -> Callable[[str], list[str]]:
    """A function from a word to the single words that share a meaning with it.

    `folder` holds `data.noun` and its siblings, as in Debian's `wordnet-base`.
    """
    synonyms: dict[str, set[str]] = defaultdict(set)
    for part in ("noun", "verb", "adj", "adv"):
        path = Path(folder) / f"data.{part}"
        if not path.is_file():
            raise ValueError(f"There is no WordNet at {folder}: it lacks {path.name}.")
        for line in path.read_text(encoding="latin-1").splitlines():
            if not line.startswith(" "):  # The licence is indented.
                cells = line.split()
                entries = cells[4 : 4 + 2 * int(cells[3], 16) : 2]
                words = {w for entry in entries if (w := entry.partition("(")[0].lower()).isalpha()}
                for word in words:
                    synonyms[word] |= words
    return lambda word: sorted(synonyms.get(word.lower(), set()) - {word.lower()})
