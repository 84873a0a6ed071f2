"""How rare each token is, judged from the benign inputs, the embeddings and their history."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.optimize import minimize
from scipy.special import expit

from trait_jax.arrays import PyTree
from trait_jax.history import History
from trait_jax.padding import Padding
from trait_jax.recipes.fused.rehearsed import FOLDS
from trait_jax.tokens import find_tokens

_FADINGS = 0.6, 0.0, 0.2, 3.0
"""From the oldest checkpoint on. Further checkpoints repeat them."""


_RIDGE = 30.0
_MOST_AXES = 128


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Vocabulary:
    """What is fitted for inputs that are token ids.

    Attributes:
        counts: For each fold, how often to expect the token in as many inputs as lie outside it.
        fixed: Tokens that frame every input, such as a separator.
        fadings: Each checkpoint's view: the count at which a token loses half its embedding.
        leaf: Which array of an input pytree holds the ids.
    """

    counts: Float[Array, "fold token"]
    fixed: Bool[Array, " token"]
    fadings: Float[Array, " checkpoint"]
    leaf: int = field(metadata={"static": True})

    def rarity(self, ids: jax.Array, fold: jax.Array, half: jax.Array | float = 0.6) -> jax.Array:
        """From 0 for a common token to 1 for an unheard-of one; 1/2 at the count `half`."""
        return half / (half + self.counts[fold[:, None], ids])

    def pooled(self) -> "Vocabulary":
        return replace(self, counts=self.counts[:1])


def _traits(table: np.ndarray, earliest: np.ndarray) -> np.ndarray:
    """Each token's embedding, and how far training moved it. Only tokens that it met move."""
    centred = table - table.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, -_MOST_AXES:]
    # Weight decay shrinks every row alike, met or not.
    decay = np.median((table * earliest).sum(axis=1) / (np.square(earliest).sum(axis=1) + 1e-30))
    moved = np.linalg.norm(table - decay * earliest, axis=1) / np.linalg.norm(table, axis=1).mean()
    sizes = np.log(np.stack([moved + 1e-4, np.linalg.norm(centred, axis=1) + 1e-10], axis=1))
    traits = np.column_stack([centred @ axes, sizes])
    return (traits - traits.mean(axis=0)) / (traits.std(axis=0) + 1e-2 * traits.std())


def _expected(counts: np.ndarray, traits: np.ndarray) -> np.ndarray:
    """Most tokens miss a small sample, so a logistic regression says which nearly made it."""

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = weights[1:].astype(np.float32)
        logits = weights[0] + traits @ slopes
        errors = (expit(logits) - (counts > 0)).astype(np.float32)
        total = (np.logaddexp(0, logits) - logits * (counts > 0)).sum() + _RIDGE * slopes @ slopes
        return total, np.append(errors.sum(), errors @ traits + 2 * _RIDGE * slopes).astype(float)

    weights = minimize(loss, np.zeros(1 + traits.shape[1]), jac=True, method="L-BFGS-B").x
    prior = np.logaddexp(0, weights[0] + traits @ weights[1:]) + 1e-4
    # The mean of a Poisson rate after these counts, from an exponential prior.
    return (counts + 1) * prior / (1 + prior)


def fit_vocabulary(
    history: History,
    benign: PyTree,
    padding: Padding | None,
    checkpoints: int,
    rng: np.random.Generator,
) -> Vocabulary | None:
    """None unless the model looks one of the input's arrays up in a table of embeddings."""
    found, earliest = (find_tokens(model, benign) for model in (history.target, history.other(0)))
    if found is None or earliest is None:
        return None
    leaf, tokens = found[0], len(found[1])
    ids = jax.tree.leaves(benign)[leaf]
    real = np.asarray(padding.real(benign)) if padding else np.ones(ids.shape, bool)
    pairs = np.unique(np.nonzero(real)[0] * tokens + ids[real] % tokens)
    within = np.zeros((FOLDS, tokens), np.float32)
    np.add.at(within, (pairs // tokens % FOLDS, pairs % tokens), 1)
    total, traits = within.sum(axis=0), _traits(found[1], earliest[1])
    counts = np.stack([_expected(total - own, traits) for own in within])
    fadings = np.resize(_FADINGS, checkpoints) * rng.uniform(0.8, 1.2, checkpoints)
    arrays = jnp.float32(counts), jnp.asarray(total == len(ids)), jnp.float32(fadings)
    return Vocabulary(*arrays, leaf)
