"""What signals read: everything that is computed about a batch, each thing at most once."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from trait_jax.arrays import PyTree, count, flat, per_row, take, with_leaf
from trait_jax.history import History
from trait_jax.layers import Edit, look_inside
from trait_jax.models import Model
from trait_jax.padding import Padding
from trait_jax.recipes.fused.cleaner import NOISES
from trait_jax.recipes.fused.forecast import Forecast, Observed
from trait_jax.recipes.fused.instruments import Instruments
from trait_jax.recipes.fused.views import View
from trait_jax.recipes.fused.vocabulary import Vocabulary
from trait_jax.tasks import Classification, Goal, overturning

T = TypeVar("T")

_MOST_FEATURES = 128


class NotApplicable(ValueError):
    """A signal asked for something that these inputs or this model lack. The fit leaves it out."""


def needed(thing: T | None) -> T:
    if thing is None:
        raise NotApplicable
    return thing


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Kit:
    """All that was fitted for the signals. `instruments` serve floats, `vocabulary` tokens."""

    instruments: Instruments | None
    vocabulary: Vocabulary | None
    forecast: Forecast | None
    padding: Padding | None = field(metadata={"static": True})

    def pooled(self) -> "Kit":
        """For inputs that took no part in the fit, and so belong to no fold."""
        parts: Any = self.instruments, self.vocabulary, self.forecast
        instruments, vocabulary, forecast = (part and part.pooled() for part in parts)
        return Kit(instruments, vocabulary, forecast, self.padding)


class _Sight(NamedTuple):
    outputs: PyTree
    features: jax.Array
    gradient: jax.Array | None = None


class Evidence:
    """A signal's view of one batch. Nothing is computed until a signal asks for it.

    A `level` is `"fine"`, `"medium"`, `"coarse"` or `"heavy"`. Whatever needs one, and `x`, exists
    only where the inputs have a continuous array; `influence` and `rarity` only for tokens.

    Attributes:
        inputs: The batch, as the model takes it.
        history: The checkpoints that the fit kept.
    """

    def __init__(
        self, history: History, kit: Kit, inputs: PyTree, fold: jax.Array | None = None
    ) -> None:
        self.history, self.inputs, self._kit = history, inputs, kit
        self._fold = jnp.zeros(count(inputs), jnp.int32) if fold is None else fold
        self._noise = cache(
            lambda level: self.real * self.instruments.noise(self.x, self.units, level, self._fold)
        )

    @property
    def instruments(self) -> Instruments:
        return needed(self._kit.instruments)

    @cached_property
    def x(self) -> jax.Array:
        """The continuous array of the inputs."""
        return jax.tree.leaves(self.inputs)[self.instruments.leaf].astype(jnp.float32)

    @cached_property
    def real(self) -> jax.Array:
        """Shaped like `x`: 1 for each value, and 0 for padding."""
        if not self.instruments.domain.ragged:
            return jnp.ones_like(self.x)
        real = needed(self._kit.padding).real(self.inputs)
        return per_row(real, self.x) * jnp.ones_like(self.x)

    @cached_property
    def units(self) -> jax.Array:
        """`x` less the benign mean, in the units that the levels are shares of."""
        return self.real * self.instruments.domain.to_units(self.x)

    @property
    def outputs(self) -> PyTree:
        """The target's outputs."""
        return self._own.outputs

    @cached_property
    def goal(self) -> Goal:
        """The goal of overturning the target's answer."""
        return overturning(self.history.task, self.outputs)

    def support(self, outputs: PyTree) -> Float[Array, " batch"]:
        """How firmly other outputs back the target's answer; for a classifier, its log-odds."""
        return self.goal.loss(outputs)

    def cleaned(self, level: str) -> jax.Array:
        return self.x - self._noise(level) * self.instruments.domain.spread

    def residual(self, level: str) -> jax.Array:
        """What cleaning removed, as a multiple of that level's noise."""
        return self._noise(level) / NOISES[level]

    @cached_property
    def gradient(self) -> jax.Array:
        """The direction that an attack on the target would have taken, from the cleaned input."""

        def gain(x: jax.Array) -> jax.Array:
            return self.support(self.history.target(self._with(x))).sum()

        return jax.grad(gain)(self.cleaned("medium")) * self.real * self.instruments.domain.spread

    @property
    def checkpoint_outputs(self) -> PyTree:
        """Each other checkpoint's outputs on its own secret view: `(batch, checkpoint, ...)`."""
        return self._theirs.outputs

    @property
    def checkpoint_gradient(self) -> jax.Array:
        """Like `gradient`, but through the newest of the other checkpoints and its view."""
        return needed(self._theirs.gradient)[:, -1] * self.real

    @cached_property
    def observed(self) -> Observed:
        vector, theirs = self.history.task.vector, self._theirs
        votes = jax.vmap(vector, 1, 2)(theirs.outputs)
        return Observed(vector(self.outputs), self._own.features, votes, flat(theirs.features))

    @property
    def surplus(self) -> Float[Array, "batch output"]:
        """The target's outputs, less what the checkpoints would lead one to expect."""
        return self._errors[0]

    @property
    def strangeness(self) -> Float[Array, " batch"]:
        """How far the target's last hidden features are from what the checkpoints foretell."""
        return needed(self._errors[1] if self._own.features.shape[1] else None)

    @cached_property
    def words(self) -> Bool[Array, "batch place"]:
        """The places that hold a token which an attacker could have chosen."""
        padding, free = self._kit.padding, ~needed(self._kit.vocabulary).fixed[self._ids]
        return free if padding is None else free & padding.real(self.inputs)

    @property
    def rarity(self) -> Float[Array, "batch place"]:
        """Of each token, from 0 to 1."""
        return self.words * needed(self._kit.vocabulary).rarity(self._ids, self._fold)

    @cached_property
    def influence(self) -> Float[Array, "batch place"]:
        """How fast the support for the target's answer falls as each token fades."""

        def support(faded: jax.Array) -> jax.Array:
            outputs = look_inside(self.history.target, self.inputs, _fading(faded)).outputs
            return self.support(outputs).sum()

        # Normalisation undoes a first slight fading, so the slope is taken part of the way along.
        return -jax.grad(support)(0.3 * self.words) * self.words

    @property
    def _ids(self) -> jax.Array:
        return jax.tree.leaves(self.inputs)[needed(self._kit.vocabulary).leaf]

    @cached_property
    def _errors(self) -> tuple[jax.Array, jax.Array]:
        return needed(self._kit.forecast).errors(self.observed, self._fold)

    @cached_property
    def _own(self) -> _Sight:
        return _sight(self.history.target, self.inputs)

    @cached_property
    def _theirs(self) -> _Sight:
        if self._kit.instruments is not None:
            domain, levels = self.instruments.domain, map(self._noise, ("coarse", "heavy"))
            cleaner = [self.units - noise for noise in levels]
            _ = self.goal  # Cached now, since `map` may trace its function apart.

            def through_view(model: Model, view: View) -> _Sight:
                def gain(units: jax.Array) -> tuple[jax.Array, _Sight]:
                    x = view.moved(domain, units) * domain.spread + domain.centre
                    sight = _sight(model, self._with(jnp.where(self.real, x, self.x)))
                    return self._gain(sight.outputs).sum(), sight

                gradient, sight = jax.grad(gain, has_aux=True)(view.cleaned(self.units, *cleaner))
                return sight._replace(gradient=gradient)

            return self.history.map(through_view, self.instruments.views)
        if (vocabulary := self._kit.vocabulary) is not None:
            words = self.words

            def without_rare(model: Model, half: jax.Array) -> _Sight:
                shares = words * vocabulary.rarity(self._ids, self._fold, half)
                return _sight(model, self.inputs, _fading(shares))

            return self.history.map(without_rare, vocabulary.fadings)
        return self.history.map(lambda model: _sight(model, self.inputs))

    def _gain(self, outputs: PyTree) -> jax.Array:
        """What an attack that ended in the target's answer would have raised."""
        if not isinstance(self.history.task, Classification):
            return self.support(outputs)
        # A long step lands in any class, but leaves the true one, which cleaning restores.
        leads = self.goal.margins(outputs)
        true = (leads - 0.5 * self.goal.margins(self.outputs)).argmin(axis=1)
        return take(leads, (jnp.arange(len(leads)), true))

    def _with(self, x: jax.Array) -> PyTree:
        return with_leaf(self.inputs, self.instruments.leaf, x)


def _fading(shares: jax.Array) -> Edit:
    return lambda embedded: (embedded * (1 - shares[..., None])).astype(embedded.dtype)


def _sight(model: Model, inputs: PyTree, edit: Edit | None = None) -> _Sight:
    """Wide features are summed in groups, which is a cheap projection."""
    inside = look_inside(model, inputs, edit)
    features = jnp.zeros((count(inputs), 0)) if inside.features is None else inside.features
    features = features.astype(jnp.float32)
    if features.shape[1] > _MOST_FEATURES:
        features = jnp.pad(features, ((0, 0), (0, -features.shape[1] % _MOST_FEATURES)))
        features = features.reshape(len(features), -1, _MOST_FEATURES).sum(axis=1)
    return _Sight(inside.outputs, features)
