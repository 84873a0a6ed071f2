"""Chains the paper's stages."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from trait_jax.arrays import PyTree, flat, take
from trait_jax.history import History
from trait_jax.imprints import IMPRINTS, imprint
from trait_jax.padding import Padding
from trait_jax.recipes.paper.autoencoder import TrajectoryEncoder, fit_encoder
from trait_jax.recipes.paper.spectrum import spectrum
from trait_jax.recipes.paper.svdd import DeepSVDD, fit_svdd
from trait_jax.recipes.protocol import Reading
from trait_jax.recipes.scaling import Scaling

_COMPRESSIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "linear": lambda values: values,
    "sqrt": lambda values: jnp.sqrt(values + 1e-6),
    "log": lambda values: jnp.log(values + 1e-4),
}


@dataclass(frozen=True)
class PaperRecipe:
    """The detector of the TRAIT paper (arXiv 2503.04853), sections 2 and 3.

    The paper fixes the architecture, the dropout and the epochs. The other defaults were chosen
    on CIFAR-10's tuning split.

    Attributes:
        imprint: `"loss"` (against the target), `"neighbours"` or `"softmax"`.
        reverse: Take the checkpoint's output as the label of the loss, not the target's.
        first: Use only the first this many checkpoints, and the target.
        autoencoder: Whether to denoise the trajectory.
        fft: Whether to take the amplitude spectrum.
        scale: `"linear"`, `"sqrt"` or `"log"`, applied to the imprint before it is standardised.
        hidden: Units in each direction of each LSTM layer.
        embedding: Width of the autoencoder's bottleneck.
        centre: Whether to subtract the benign mean from the SVDD's input.
        nu: Train the soft-boundary SVDD, with this share of benign inputs outside its radius.
        compression: Of the other checkpoints; see `History.keep`.
    """

    imprint: str = "loss"
    reverse: bool = False
    first: int | None = None
    autoencoder: bool = True
    fft: bool = True
    scale: str = "log"
    hidden: int = 16
    embedding: int = 6
    dropout: float = 0.2
    epochs: int = 150
    centre: bool = False
    svdd_widths: tuple[int, ...] = (128, 64)
    svdd_steps: int = 2000
    nu: float | None = None
    compression: str | None = None

    def __post_init__(self) -> None:
        for name, choices in (("imprint", IMPRINTS), ("scale", _COMPRESSIONS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"Unknown {name} {getattr(self, name)!r}: use {list(choices)}.")
        if self.nu is not None and not 0 < self.nu < 1:
            raise ValueError(f"nu is a share between 0 and 1, got {self.nu}.")

    def fit(
        self, history: History, benign: PyTree, key: jax.Array, padding: Padding | None
    ) -> tuple[History, "PaperScorer"]:
        kept = None if self.first is None else range(min(self.first, len(history) - 1))
        history = history.keep(kept, self.compression)
        trajectories = imprint(history, history.outputs(benign), self.imprint, self.reverse)
        encoder_key, svdd_key = jax.random.split(key)
        intensifier = self.fit_intensifier(trajectories, encoder_key)
        return history, self.fit_scorer(intensifier, trajectories, svdd_key)

    def fit_intensifier(self, trajectories: jax.Array, key: jax.Array) -> "Intensifier":
        """The first half of `fit`, on imprints of shape `(benign, time, channel)`."""
        compressed = _COMPRESSIONS[self.scale](trajectories)
        scaling = Scaling.fit(compressed)
        encoder = None
        if self.autoencoder:
            encoder = fit_encoder(
                scaling(compressed),
                key,
                hidden=self.hidden,
                embedding=self.embedding,
                dropout=self.dropout,
                epochs=self.epochs,
            )
        return Intensifier(scaling, encoder, self.scale, self.fft)

    def fit_scorer(
        self, intensifier: "Intensifier", trajectories: jax.Array, key: jax.Array
    ) -> "PaperScorer":
        """The second half of `fit`. Several SVDDs can share one intensifier."""
        signature = intensifier(trajectories)[0]
        svdd_scaling = Scaling.fit(signature, centre=self.centre)
        svdd = fit_svdd(
            svdd_scaling(signature),
            key,
            widths=tuple(self.svdd_widths),
            steps=self.svdd_steps,
            nu=self.nu,
        )
        return PaperScorer(intensifier, svdd_scaling, svdd, self.imprint, self.reverse)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Intensifier:
    """The stages between the imprint and the SVDD: the paper's discriminability intensifier."""

    scaling: Scaling
    encoder: TrajectoryEncoder | None
    scale: str = field(metadata={"static": True})
    fft: bool = field(metadata={"static": True})

    @jax.jit
    def __call__(self, trajectory: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The SVDD's input, and every stage on the way to it."""
        stages = {"trajectory": trajectory[..., 0] if trajectory.shape[-1] == 1 else trajectory}
        signal = self.scaling(_COMPRESSIONS[self.scale](trajectory))
        if self.encoder is not None:
            signal = stages["embedding"] = self.encoder(signal)
        if self.fft:
            signal = stages["spectrum"] = spectrum(signal)
        return flat(signal), stages


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PaperScorer:
    intensifier: Intensifier
    scaling: Scaling
    svdd: DeepSVDD
    imprint: str = field(metadata={"static": True})
    reverse: bool = field(metadata={"static": True})

    def __call__(self, history: History, x: PyTree) -> Reading:
        return self.read_outputs(history, history.outputs(x))

    @jax.jit
    def read_outputs(self, history: History, outputs: PyTree) -> Reading:
        """Everything that follows the checkpoints' forward passes."""
        signature, stages = self.intensifier(imprint(history, outputs, self.imprint, self.reverse))
        prediction = take(outputs, np.s_[:, history.position])
        return Reading(prediction, self.svdd(self.scaling(signature)), stages)
