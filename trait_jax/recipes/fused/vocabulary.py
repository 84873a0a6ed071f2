"""What is fitted on the token ids of the benign inputs."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from trait_jax.arrays import PyTree
from trait_jax.history import History
from trait_jax.padding import Padding
from trait_jax.recipes.fused.rehearsed import FOLDS
from trait_jax.tokens import find_tokens


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Vocabulary:
    """How common each token is.

    Attributes:
        counts: For each fold, the number of benign inputs outside it that hold the token.
        fixed: Tokens that frame every input, such as a separator.
        shares: How much of its influence each checkpoint's view takes out.
        leaf: Which array of an input pytree holds the ids.
    """

    counts: Float[Array, "fold token"]
    fixed: Bool[Array, " token"]
    shares: Float[Array, " checkpoint"]
    leaf: int = field(metadata={"static": True})

    def rarity(self, ids: jax.Array, fold: jax.Array) -> jax.Array:
        """1 for a token that no benign input held, falling towards 0 for common ones."""
        return (1 + self.counts[fold[:, None], ids]) ** -0.5

    def pooled(self) -> "Vocabulary":
        return replace(self, counts=self.counts[:1])


def fit_vocabulary(
    history: History, benign: PyTree, padding: Padding | None, rng: np.random.Generator
) -> Vocabulary | None:
    """None unless the model looks one of the input's arrays up in a table of embeddings."""
    if (found := find_tokens(history.target, benign)) is None:
        return None
    leaf, tokens = found[0], len(found[1])
    ids = jax.tree.leaves(benign)[leaf]
    real = np.asarray(padding.real(benign)) if padding else np.ones(ids.shape, bool)
    pairs = np.unique(np.nonzero(real)[0] * tokens + ids[real] % tokens)
    within = np.zeros((FOLDS, tokens), np.float32)
    np.add.at(within, (pairs // tokens % FOLDS, pairs % tokens), 1)
    total = within.sum(axis=0)
    shares = np.resize([2.0, 1.0, 0.0, 4.0], len(history) - 1)
    shares = (shares * rng.uniform(0.8, 1.2, len(shares))).astype(np.float32)
    counts, fixed = jnp.asarray(total - within), jnp.asarray(total == len(ids))
    return Vocabulary(counts, fixed, jnp.asarray(shares), leaf)
