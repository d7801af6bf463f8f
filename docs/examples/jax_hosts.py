"""Two hosts agree on a width and build one global batch. Run without arguments, it starts both on this machine."""

import socket
import subprocess
import sys

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import collatekit as ck

BUCKETS = (4, 8, 16)


def host(rank, address):
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    sharding = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))
    samples = [{"tokens": [1] * length} for length in ([2, 3], [7])[rank]]

    # Every host takes the bucket of the longest sample anywhere, and the same number of rows.
    longest = multihost_utils.process_allgather(np.int32(max(len(sample["tokens"]) for sample in samples))).max()
    width = min(bucket for bucket in BUCKETS if bucket >= longest)
    rows = 2 * jax.local_device_count()
    # int32 is checked here; JAX would wrap int64 without a word.
    local = ck.collate(samples, {"tokens": ck.Pad(0, length=width, mask=True, dtype="int32")}, rows=rows)
    batch = jax.tree.map(lambda array: jax.make_array_from_process_local_data(sharding, array), local)

    assert batch["tokens"].shape == (2 * rows, 8)
    assert jax.jit(lambda batch: batch["tokens_mask"].sum())(batch) == 12
    print(f"host {rank}: a global batch of {batch['tokens'].shape}")


if len(sys.argv) > 1:
    host(int(sys.argv[1]), sys.argv[2])
else:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    hosts = [subprocess.Popen([sys.executable, __file__, str(rank), address]) for rank in range(2)]
    sys.exit(any([process.wait() for process in hosts]))
