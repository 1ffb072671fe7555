"""Models that are split over the ranks, and JAX's processes: each sample comes once."""

import json
import socket
import sys

import pytest

JAX_JOB = """
import json, sys, jax, shardfeed
from jax.experimental.multihost_utils import process_allgather

_, address, rank = sys.argv
local = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
jax.distributed.initialize(address, 2, int(rank), **local)
loader = shardfeed.Loader(batch_size=4, shuffle=True, index=True, format="jax")
seen = []
for batch in loader:
    assert batch["index"].devices() == {jax.local_devices()[0]}
    seen += batch["index"][: loader.valid_rows].tolist()
    total = process_allgather(len(seen)).sum()
print("seen", json.dumps([int(total), seen]))
"""


def test_fsdp_resumes_on_fewer_ranks_and_tensor_parallel_ranks_share_their_batches(launch):
    first = launch("parallel_job.py", 4)
    second = launch("parallel_job.py", 2)
    assert sorted(index for rank in first + second for index in rank["fsdp"]["seen"]) == list(range(101))
    assert second[0]["fsdp"]["bias"] == pytest.approx(second[0]["alone"], abs=1e-4)

    one, its_partner, other, others_partner = (rank["tp"] for rank in first)
    assert (one, other) == (its_partner, others_partner)
    assert sorted(one + other) == list(range(101))


def test_two_jax_processes_take_each_sample_once(cli, source):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    variables = {"JAX_PLATFORMS": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
    processes = [cli.spawn(sys.executable, "-c", JAX_JOB, address, rank, env=variables) for rank in range(2)]
    found = [json.loads(process.finish(timeout=120).stdout.partition("seen")[2]) for process in processes]
    (total, ours), (same_total, theirs) = found
    assert (total, same_total, sorted(ours + theirs)) == (101, 101, list(range(101)))
