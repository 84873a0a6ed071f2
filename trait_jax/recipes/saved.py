"""What a saved scorer is built from. These names, and the classes' fields, are in the format."""

from trait_jax.recipes.baselines import DisagreementScorer, MarginScorer, SqueezingScorer
from trait_jax.recipes.fused import FusedScorer, signals
from trait_jax.recipes.fused.channels import Channel, Fusion
from trait_jax.recipes.fused.cleaner import PatchCleaner
from trait_jax.recipes.fused.domain import Domain
from trait_jax.recipes.fused.evidence import Kit
from trait_jax.recipes.fused.forecast import Forecast
from trait_jax.recipes.fused.instruments import Instruments
from trait_jax.recipes.fused.mixture import Mixture
from trait_jax.recipes.fused.one_class import OneClass
from trait_jax.recipes.fused.panel import Panel
from trait_jax.recipes.fused.rehearsed import Rehearsed
from trait_jax.recipes.fused.views import View
from trait_jax.recipes.fused.vocabulary import Vocabulary
from trait_jax.recipes.paper.autoencoder import TrajectoryEncoder
from trait_jax.recipes.paper.recipe import Intensifier, PaperScorer
from trait_jax.recipes.paper.svdd import DeepSVDD
from trait_jax.recipes.scaling import Scaling

SAVED_CLASSES = (
    *(PaperScorer, Intensifier, TrajectoryEncoder, DeepSVDD, Scaling),
    *(FusedScorer, Panel, Instruments, Domain, PatchCleaner, Mixture, View),
    *(Kit, Vocabulary, Forecast, MarginScorer, DisagreementScorer, SqueezingScorer),
    *(Fusion, Channel, OneClass, Rehearsed),
)
SAVED_FUNCTIONS = (*signals.SIGNALS, *signals.HISTORY_SIGNALS, *signals.CONTEXT_SIGNALS)
