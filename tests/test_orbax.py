import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import linen, nnx
from flax.training import train_state

import trait_jax as tj
from tests.support import digit_checkpoints, mlp


def save(directory, trees, composite=False, **options):
    with ocp.CheckpointManager(
        directory, options=ocp.CheckpointManagerOptions(**options)
    ) as manager:
        for step, tree in enumerate(trees, 1):
            if composite:
                items = {name: ocp.args.StandardSave(item) for name, item in tree.items()}
                args = ocp.args.Composite(**items, notes=ocp.args.JsonSave({"step": step}))
            else:
                args = ocp.args.StandardSave(tree)
            manager.save(step, args=args)


def listing(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


@pytest.mark.parametrize("prefix", [None, "epoch"])
def test_steps_are_ordered_by_number_and_the_folder_is_untouched(
    tmp_path, monkeypatch, history, x, prefix
):
    save(tmp_path / "run", digit_checkpoints(), step_prefix=prefix)
    (tmp_path / "run" / "13.orbax-checkpoint-tmp").mkdir()
    before = listing(tmp_path)
    monkeypatch.chdir(tmp_path)
    loaded = tj.History.from_orbax("run", mlp)
    assert loaded.steps.tolist() == list(range(1, 13))
    np.testing.assert_array_equal(loaded.outputs(x), history.outputs(x))
    assert listing(tmp_path) == before

    some = tj.History.from_orbax("run", mlp, steps=[10, 2, 9], target=1)
    np.testing.assert_allclose(some.target(x), history.outputs(x)[:, 8], atol=1e-5)
    with pytest.raises(ValueError, match=r"no steps \[99\]"):
        tj.History.from_orbax("run", mlp, steps=[1, 99])


def test_a_mistyped_directory_is_not_created(tmp_path):
    with pytest.raises(ValueError, match="no checkpoint directory"):
        tj.History.from_orbax(tmp_path / "typo", mlp)
    assert not (tmp_path / "typo").exists()


def test_a_truncated_checkpoint_is_named(tmp_path):
    save(tmp_path, digit_checkpoints()[:3])
    for file in (tmp_path / "2").rglob("d/*"):
        file.write_bytes(file.read_bytes()[:10])
    with pytest.raises(ValueError, match="step 2"):
        tj.History.from_orbax(tmp_path, mlp)


def deep(seed):
    rngs = nnx.Rngs(seed)
    return nnx.Sequential(
        *(nnx.Linear(4, 4, rngs=rngs) for _ in range(12)), nnx.BatchNorm(4, rngs=rngs)
    )


@pytest.mark.parametrize(
    "form", [nnx.state, lambda m: nnx.to_pure_dict(nnx.state(m)), lambda m: {"model": nnx.state(m)}]
)
def test_a_model_of_more_than_ten_layers_is_filled_by_path(tmp_path, form):
    models, x = [deep(seed) for seed in range(3)], np.ones((2, 4), np.float32)
    save(tmp_path, map(form, models))
    outputs = tj.History.from_orbax(tmp_path, deep(9)).outputs(x)
    for index, model in enumerate(models):
        model.eval()
        np.testing.assert_allclose(outputs[:, index], model(x), atol=1e-5)


def test_missing_weights_are_not_taken_from_the_template(tmp_path):
    save(tmp_path, [nnx.state(deep(seed), nnx.Param) for seed in range(2)])
    with pytest.raises(ValueError, match=r"lacks.*mean"):
        tj.History.from_orbax(tmp_path, deep(9))


class Normalised(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.BatchNorm(use_running_average=True)(linen.Dense(3)(x))


class StateWithStatistics(train_state.TrainState):
    batch_stats: dict


def test_a_train_state_gives_its_params_and_batch_statistics(tmp_path):
    model, x = Normalised(), np.ones((2, 4), np.float32)
    variables = [
        jax.tree.map(lambda v, s=s: v + s, model.init(jax.random.key(s), x)) for s in range(3)
    ]
    states = [StateWithStatistics.create(apply_fn=None, tx=optax.adam(0.1), **v) for v in variables]
    save(tmp_path, states)
    for history in (
        tj.History.from_orbax(tmp_path, model.apply),
        tj.History.from_params(model.apply, states),
    ):
        assert set(history.deployed) == {"params", "batch_stats"}
        np.testing.assert_allclose(
            history.outputs(x)[:, 1], model.apply(variables[1], x), atol=1e-5
        )


def test_ambiguous_items_are_listed(tmp_path, history, x):
    checkpoints = digit_checkpoints()[:3]
    halved = jax.tree.map(lambda v: v / 2, checkpoints)
    pairs = list(zip(checkpoints, halved, strict=True))
    save(tmp_path / "items", [{"weights": a, "ema": b} for a, b in pairs], composite=True)
    save(tmp_path / "keys", [{"params": a, "ema_params": b} for a, b in pairs])
    for folder, choices, item in (
        ("items", "'ema', 'weights'", "weights"),
        ("keys", "ema_params", "params"),
    ):
        with pytest.raises(ValueError, match=choices):
            tj.History.from_orbax(tmp_path / folder, mlp)
        loaded = tj.History.from_orbax(tmp_path / folder, mlp, item=item)
        np.testing.assert_allclose(loaded.outputs(x), history.outputs(x)[:, :3], atol=1e-5)
