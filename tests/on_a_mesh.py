"""Run by `test_sharding`: DETECTOR OUT [PORT PROCESS]. Saves what a sharded detector says."""

import sys

import jax
import numpy as np

jax.config.update("jax_num_cpu_devices", 2 if sys.argv[3:] else 4)
if sys.argv[3:]:
    address = f"127.0.0.1:{sys.argv[3]}"
    jax.distributed.initialize(
        address,
        2,
        int(sys.argv[4]),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )

import trait_jax as tj  # noqa: E402
from tests.support import mlp  # noqa: E402

given = np.load(f"{sys.argv[1]}/inputs.npz")
x, mesh = given["x"], jax.make_mesh((2, 2), ("history", "data"))
fused, paper = (tj.load(f"{sys.argv[1]}/{name}", mlp) for name in ("fused", "paper"))
both = fused.shard(mesh, checkpoints="history", batch="data")
by_checkpoint = paper.shard(mesh, checkpoints="history")
found = {
    "fused": both(x).score,
    "paper": jax.jit(lambda d, x: d(x))(by_checkpoint, x).score,
    "outputs": paper.history.shard(mesh, batch="data").outputs(x),
    "held": jax.tree.leaves(by_checkpoint.history.stack)[0].addressable_shards[0].data.shape[0],
}
if not sys.argv[3:]:
    by_checkpoint.save(f"{sys.argv[1]}/again")
    found["saved"] = tj.load(f"{sys.argv[1]}/again", mlp).score(x)
    found["gradient"] = jax.jit(jax.grad(lambda x, d: d.score(x).sum()))(x, by_checkpoint)
    found["fitted"] = tj.fit(
        by_checkpoint.history, given["benign"], 0.05, 0, recipe="margin"
    ).score(x)
np.savez(sys.argv[2], **found)
