"""One encoder for BERT and RoBERTa. An input is `{"ids": (batch, tokens), "mask": ...}`."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import BertWordPieceTokenizer, Tokenizer

Weights = dict[str, np.ndarray]


class _Dense(nnx.Module):
    """A pretrained layer, with a LoRA adapter (Hu et al. 2021) if `rank` is not zero."""

    def __init__(self, weights: Weights, name: str, rngs: nnx.Rngs, rank: int = 0) -> None:
        self.kernel = nnx.Param(jnp.asarray(weights[f"{name}.weight"].T))
        self.bias = nnx.Param(jnp.asarray(weights[f"{name}.bias"]))
        inputs, outputs = self.kernel.shape
        self.lora = nnx.LoRA(inputs, rank, outputs, rngs=rngs) if rank else None

    def __call__(self, x: jax.Array) -> jax.Array:
        plain = x @ self.kernel[...] + self.bias[...]
        return plain if self.lora is None else plain + self.lora(x)


def _norm(weights: Weights, name: str, config: dict[str, Any], rngs: nnx.Rngs) -> nnx.LayerNorm:
    norm: Any = nnx.LayerNorm(config["hidden_size"], epsilon=config["layer_norm_eps"], rngs=rngs)
    norm.scale[...], norm.bias[...] = (weights[f"{name}.LayerNorm.{n}"] for n in ("weight", "bias"))
    return norm


class _Block(nnx.Module):
    def __init__(
        self, weights: Weights, name: str, config: dict[str, Any], rngs: nnx.Rngs, rank: int
    ) -> None:
        self.heads = config["num_attention_heads"]
        self.query = _Dense(weights, f"{name}.attention.self.query", rngs, rank)
        self.key = _Dense(weights, f"{name}.attention.self.key", rngs)
        self.value = _Dense(weights, f"{name}.attention.self.value", rngs, rank)
        self.mix = _Dense(weights, f"{name}.attention.output.dense", rngs)
        self.mix_norm = _norm(weights, f"{name}.attention.output", config, rngs)
        self.widen = _Dense(weights, f"{name}.intermediate.dense", rngs)
        self.narrow = _Dense(weights, f"{name}.output.dense", rngs)
        self.norm = _norm(weights, f"{name}.output", config, rngs)

    def __call__(self, asking: jax.Array, x: jax.Array, real: jax.Array) -> jax.Array:
        """The next states of the tokens `asking`, which attend to all of `x`."""
        query, key, value = (
            v.reshape(*v.shape[:2], self.heads, -1).swapaxes(1, 2)
            for v in (self.query(asking), self.key(x), self.value(x))
        )
        scores = jnp.where(real[:, None, None], query @ key.mT * query.shape[-1] ** -0.5, -1e9)
        heard = (nnx.softmax(scores) @ value).swapaxes(1, 2).reshape(asking.shape)
        x = self.mix_norm(asking + self.mix(heard))
        return self.norm(x + self.narrow(nnx.gelu(self.widen(x), approximate=False)))


class Encoder(nnx.Module):
    """The pretrained model in `folder`, with a new head on its pooled first token."""

    def __init__(self, folder: Path, classes: int, rngs: nnx.Rngs, rank: int = 0) -> None:
        config = json.loads((folder / "config.json").read_text())
        weights = {
            name.removeprefix(f"{config['model_type']}.")
            .replace(".gamma", ".weight")
            .replace(".beta", ".bias"): value
            for name, value in load_file(folder / "model.safetensors").items()
        }
        words, places, kinds = (
            weights[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type")
        )
        first = config["pad_token_id"] + 1 if config["model_type"] == "roberta" else 0
        self.words = nnx.Param(jnp.asarray(words))
        self.places = nnx.Param(jnp.asarray(places[first:] + kinds[0]))
        self.norm = _norm(weights, "embeddings", config, rngs)
        self.blocks = nnx.List(
            _Block(weights, f"encoder.layer.{i}", config, rngs, rank)
            for i in range(config["num_hidden_layers"])
        )
        self.pool = _Dense(weights, "pooler.dense", rngs, rank)
        trained = nnx.LoRAParam if rank else nnx.Param
        self.head = trained(0.02 * jax.random.normal(rngs.params(), (words.shape[1], classes)))

    def __call__(self, x: dict[str, jax.Array]) -> jax.Array:
        ids, real = x["ids"], x["mask"].astype(bool)
        hidden = self.norm(self.words[ids] + self.places[: ids.shape[1]])
        for block in self.blocks:
            hidden = block(hidden[:, :1] if block is self.blocks[-1] else hidden, hidden, real)
        return jnp.tanh(self.pool(hidden[:, 0])) @ self.head[...]


def pretrained(name: str) -> Path:
    """A local folder, or the download of a model on the Hugging Face hub."""
    if Path(name).is_dir():
        return Path(name)
    return Path(snapshot_download(name, allow_patterns=["model.safetensors", "*.json", "*.txt"]))


def tokenizer(folder: Path) -> Any:
    if (folder / "tokenizer.json").exists():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    return BertWordPieceTokenizer(str(folder / "vocab.txt"))
