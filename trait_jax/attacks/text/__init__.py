"""Attacks on text classifiers, over your own tokenizer.

`pwws` and `textbugger` rewrite sentences, and need only the model's outputs. `hotflip` and
`universal_triggers` rewrite token ids, and follow the gradient at the model's embeddings.
"""

from trait_jax.attacks.text._result import TextResult
from trait_jax.attacks.text._tokens import hotflip, universal_triggers
from trait_jax.attacks.text._wordnet import wordnet
from trait_jax.attacks.text._words import pwws, textbugger

__all__ = ["TextResult", "hotflip", "pwws", "textbugger", "universal_triggers", "wordnet"]
