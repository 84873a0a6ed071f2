import jax
import jax.numpy as jnp
import numpy as np
from flax import linen

from trait_jax.layers import look_inside


class Reader(linen.Module):
    @linen.compact
    def __call__(self, ids):
        embedded = linen.Embed(50, 6)(ids) + linen.Embed(9, 6)(jnp.cumsum(ids > 0, axis=1))
        hidden = linen.relu(linen.Conv(7, (3,))(embedded)).mean(axis=1)
        self.sow("intermediates", "hidden", hidden)
        return {"logits": linen.remat(linen.Dense)(3)(hidden)}


IDS = np.random.default_rng(0).integers(50, size=(4, 8), dtype=np.int32)
PARAMS = {"params": Reader().init(jax.random.key(0), IDS)["params"]}


def test_it_sees_what_flax_sows_through_jit_and_remat():
    outputs, state = Reader().apply(PARAMS, IDS, mutable="intermediates")
    inside = look_inside(jax.jit(lambda ids: Reader().apply(PARAMS, ids)), IDS)
    np.testing.assert_allclose(inside.outputs["logits"], outputs["logits"], atol=1e-6)
    np.testing.assert_allclose(inside.features, state["intermediates"]["hidden"][0], atol=1e-6)
    assert [layer.shape for layer in inside.layers] == [(4, 8, 6), (4, 7)]
    np.testing.assert_array_equal(inside.table, PARAMS["params"]["Embed_0"]["embedding"])


def test_editing_the_embeddings_is_editing_the_table():
    params = PARAMS["params"]
    doubled = {"params": params | {"Embed_0": {"embedding": 2 * params["Embed_0"]["embedding"]}}}
    edited = look_inside(lambda ids: Reader().apply(PARAMS, ids), IDS, lambda rows: 2 * rows)
    expected = Reader().apply(doubled, IDS)["logits"]
    np.testing.assert_allclose(edited.outputs["logits"], expected, atol=1e-6)


def test_a_model_written_for_one_input_and_one_with_no_layer():
    w, x = np.arange(12.0).reshape(3, 4), np.random.default_rng(0).normal(size=(4, 4))
    inside = look_inside(jax.vmap(lambda row: w @ jnp.tanh(row)), x)
    np.testing.assert_allclose(inside.features, np.tanh(x), atol=1e-6)
    assert look_inside(jnp.sin, x).features is None
