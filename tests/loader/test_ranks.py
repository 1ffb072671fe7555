"""Finding the rank under each launcher, and catching ranks that disagree."""

import logging
import subprocess
import sys
import warnings

import pytest
from support.command import ANY

import shardfeed
from loader.streams import indices

TORCHRUN = {"RANK": 1, "WORLD_SIZE": 2}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": 2, "OMPI_COMM_WORLD_SIZE": 3}
FLUX = {"FLUX_TASK_RANK": 3, "FLUX_JOB_SIZE": 4}
SBATCH = {"SLURM_JOB_ID": 7, "SLURM_PROCID": 0, "SLURM_NTASKS": 8}
SRUN = SBATCH | {"SLURM_STEP_ID": 0, "SLURM_PROCID": 4, "SLURM_STEP_NUM_TASKS": 5}
PMI = {"PMI_RANK": 5, "PMI_SIZE": 6}


def export(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


@pytest.mark.parametrize(
    ("variables", "rank", "world_size", "found_by"),
    [
        ({}, 0, 1, "no launcher"),
        (SRUN | FLUX | OPEN_MPI | TORCHRUN, 1, 2, "torchrun's variables"),
        (SRUN | FLUX | OPEN_MPI, 2, 3, "Open MPI"),
        (SRUN | FLUX, 3, 4, "Flux"),
        (SRUN, 4, 5, "Slurm"),
        (SRUN | PMI, 5, 6, "MPI's PMI"),
        (PMI | {"DMLC_TASK_ID": 1, "DMLC_NUM_WORKER": 3}, 1, 3, "XGBoost's variables"),
        (PMI | {"JAX_PROCESS_ID": 2, "JAX_NUM_PROCESSES": 4}, 2, 4, "JAX's variables"),
        (SBATCH, 0, 1, "no launcher"),
        (SBATCH | {"SLURM_STEP_ID": 0xFFFFFFFA}, 0, 1, "no launcher"),
        ({"RANK": "", "WORLD_SIZE": 4}, 0, 1, "no launcher"),
        ({"RANK": -1, "WORLD_SIZE": 1}, 0, 1, "no launcher"),
    ],
)
def test_the_launcher_is_detected_late_and_logged(
    make, numbered, monkeypatch, caplog, variables, rank, world_size, found_by
):
    loader = make(numbered(60), batch_size=1)
    export(monkeypatch, variables)
    with caplog.at_level(logging.INFO, "shardfeed"):
        assert indices(loader) == list(range(rank, 60, world_size))
    assert caplog.messages == [f"reading as rank {rank} of {world_size} ({found_by})"]


def test_a_rank_with_no_world_size_is_warned_of(make, numbered, monkeypatch):
    export(monkeypatch, {"JAX_PROCESS_ID": 1})
    with pytest.warns(UserWarning, match="JAX_NUM_PROCESSES is not"):
        assert indices(make(numbered(9))) == list(range(9))


@pytest.mark.parametrize(("task", "world_size"), [(["bash", "-s"], 1), ([sys.executable, "-"], 5)])
def test_only_the_shell_of_an_interactive_step_reads_everything(make, numbered, cli, monkeypatch, task, world_size):
    process = cli.spawn(*task, stdin=subprocess.PIPE)
    export(monkeypatch, SRUN | {"SLURM_PROCID": 0, "SLURM_PTY_PORT": 40000, "SLURM_TASK_PID": process.pid})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert indices(make(numbered(60), batch_size=1)) == list(range(0, 60, world_size))
    assert any("srun --pty" in str(warning.message) for warning in caught) == (world_size == 1)


def test_given_ranks_beat_the_launchers(make, numbered, monkeypatch):
    export(monkeypatch, TORCHRUN)
    assert indices(make(numbered(9), rank=0, world_size=1)) == list(range(9))


def test_variables_that_name_no_rank_are_refused(make, numbered, monkeypatch):
    export(monkeypatch, {"RANK": 2, "WORLD_SIZE": 2})
    with pytest.raises(shardfeed.UsageError, match="RANK=2 and WORLD_SIZE=2"):
        len(make(numbered(9)))


def test_a_later_change_of_rank_raises(make, numbered, monkeypatch):
    loader = make(numbered(9))
    len(loader)
    export(monkeypatch, TORCHRUN)
    with pytest.raises(shardfeed.UsageError, match=r"rank 0 of 1.*now rank 1 of 2"):
        iter(loader)


def on_ranks(cli, count, script, *args):
    started = [
        cli.spawn(sys.executable, "-c", script, rank, *args, env={"GLOO_SOCKET_IFNAME": "lo"}) for rank in range(count)
    ]
    results = [process.finish(ANY, timeout=240) for process in started]
    assert [result.code for result in results] == [0] * count, results
    return [result.stdout.splitlines() for result in results]


DISTRIBUTED = """
import os, sys, torch.distributed as dist, shardfeed
rank, source, other = int(sys.argv[1]), *sys.argv[2:]

def make(source, **options):
    return shardfeed.Loader(source, batch_size=2, index=True, format="numpy", **options)

def show(loader):
    try:
        print(next(iter(loader))["index"].tolist())
    except shardfeed.UsageError as error:
        print(str(error).splitlines()[0])

early = make(source)
os.environ.update(RANK="0", WORLD_SIZE="9")
dist.init_process_group("gloo", init_method="file://" + os.path.abspath("store"), rank=rank, world_size=3)
show(early)
groups = [dist.new_group([0, 2]), dist.new_group([1])]
show(make(source, group=groups[rank % 2]))
if rank == 0:
    show(make(other, rank=0, world_size=1))
# Rank 0 reads before the others have even made their Loaders.
if rank > 0:
    dist.barrier()
show(make(other if rank == 1 else source, shuffle=False, seed=rank // 2))
if rank == 0:
    dist.barrier()
dist.destroy_process_group()
"""


def test_torch_distributed_gives_ranks_and_groups_and_compares_without_waiting(cli, make, numbered):
    source, other = numbered(12), numbered(6, 6)
    ours, theirs = make(source).fingerprint, make(other).fingerprint
    refusal = "the ranks would lose or repeat samples: "
    assert on_ranks(cli, 3, DISTRIBUTED, source, other) == [
        ["[0, 1]", "[0, 1]", "[0, 1]", "[0, 1]"],
        ["[2, 3]", "[0, 1]", f"{refusal}fingerprint is {theirs} on rank 1 and {ours} on rank 0"],
        ["[4, 5]", "[2, 3]", f"{refusal}seed is 1 on rank 2 and 0 on rank 0"],
    ]


JAX = """
import os, sys
os.environ["JAX_PLATFORMS"] = "cpu"
import jax, shardfeed
rank, source, address = int(sys.argv[1]), *sys.argv[2:]
# Detection must not start JAX, or it could not join the cluster.
print(len(shardfeed.Loader(source, batch_size=2, format="jax")))
jax.distributed.initialize(address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address)
print(next(iter(shardfeed.Loader(source, batch_size=2, format="numpy")))["id"].tolist())
"""


def test_an_initialised_jax_gives_the_rank(cli, numbered):
    import socket

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    assert on_ranks(cli, 2, JAX, numbered(12), address) == [["6", "[0, 1]"], ["6", "[2, 3]"]]
