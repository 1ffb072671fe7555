"""Finds out which rank this process is, and checks that the ranks agree on the data."""

import collections
import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from shardfeed._errors import UsageError, warn


class Ranks(NamedTuple):
    rank: int
    world_size: int
    found_by: str

    def __str__(self) -> str:
        return f"rank {self.rank} of {self.world_size} ({self.found_by})"


_NO_LAUNCHER = Ranks(0, 1, "no launcher")
# Slurm numbers its batch script, its `extern` step and salloc's shell from here up.
_SLURM_SPECIAL_STEPS = 0xFFFFFFF0
_SHELLS = {"bash", "csh", "dash", "fish", "ksh", "sh", "tcsh", "zsh"}


def _distributed() -> Any:
    """torch.distributed, if it is up. Nothing is imported to find out."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist is not None and dist.is_available() and dist.is_initialized() else None


def _from_variables(launcher: str, rank: str, world_size: str) -> Ranks | None:
    values = [os.environ.get(name, "").strip() for name in (rank, world_size)]
    # Some launchers export RANK=-1 to say that the job is not distributed.
    if not all(values) or values[0] == "-1":
        return None
    if not all(value.isdecimal() for value in values) or not int(values[0]) < int(values[1]) < 2**63:
        raise UsageError(
            f"{rank}={values[0]} and {world_size}={values[1]} do not name a rank\n"
            "hint: correct or unset them, or pass rank= and world_size="
        )
    return Ranks(int(values[0]), int(values[1]), launcher)


def _from_jax() -> Ranks | None:
    """Asking JAX itself would start its backends, after which it can no longer join a cluster."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if state is not None and state.client is not None:
        return Ranks(state.process_id, state.num_processes, "JAX")
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge is not None and bridge.backends_are_initialized() and bridge.process_count() > 1:
        return Ranks(bridge.process_index(), bridge.process_count(), "JAX")
    return None


def _from_rank_variable(launcher: str, rank: str, world_size: str) -> Ranks | None:
    """For a variable that only a launcher sets, so that its partner's absence is a mistake."""
    ranks = _from_variables(launcher, rank, world_size)
    if ranks is None and os.environ.get(rank, "").strip().isdecimal() and _from_slurm() is None:
        warn(f"{rank} is set and {world_size} is not, so each process reads everything; set it, or pass rank=")
    return ranks


def _is_in_slurm_shell() -> bool:
    """Whether this was started by hand under `srun --pty bash`, whose other tasks have no terminal and run nothing."""
    if not os.environ.get("SLURM_PTY_PORT") or os.environ.get("SLURM_PROCID") != "0":
        return False
    try:
        program, *arguments = Path(f"/proc/{os.environ['SLURM_TASK_PID']}/cmdline").read_bytes().split(b"\0")[:-1]
    except (KeyError, OSError, ValueError):
        return True
    is_shell = Path(os.fsdecode(program)).name.lstrip("-") in _SHELLS
    return is_shell and all(argument.startswith(b"-") for argument in arguments)


def _from_pmi() -> Ranks | None:
    # Slurm's own PMI numbers the shell too.
    if os.environ.get("PMI_JOBID") and _is_in_slurm_shell():
        return None
    return _from_rank_variable("MPI's PMI", "PMI_RANK", "PMI_SIZE")


def _from_slurm() -> Ranks | None:
    step = os.environ.get("SLURM_STEP_ID") or os.environ.get("SLURM_STEPID") or ""
    if not step.isdecimal() or int(step) >= _SLURM_SPECIAL_STEPS:
        return None
    tasks = "SLURM_STEP_NUM_TASKS" if os.environ.get("SLURM_STEP_NUM_TASKS") else "SLURM_NTASKS"
    ranks = _from_variables("Slurm", "SLURM_PROCID", tasks)
    if ranks is None or ranks.world_size == 1 or not _is_in_slurm_shell():
        return ranks
    warn(
        f"this runs in the shell of `srun --pty`, so it reads all the data, and not as one of {ranks.world_size} "
        "tasks; rank= and world_size= settle it"
    )
    return _NO_LAUNCHER


def detect() -> Ranks:
    if dist := _distributed():
        return Ranks(dist.get_rank(), dist.get_world_size(), "torch.distributed")
    return (
        _from_variables("torchrun's variables", "RANK", "WORLD_SIZE")
        or _from_jax()
        or _from_variables("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
        or _from_variables("Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE")
        or _from_rank_variable("JAX's variables", "JAX_PROCESS_ID", "JAX_NUM_PROCESSES")
        or _from_rank_variable("XGBoost's variables", "DMLC_TASK_ID", "DMLC_NUM_WORKER")
        or _from_pmi()
        or _from_slurm()
        or _NO_LAUNCHER
    )


def of_group(group: Any) -> Ranks:
    dist = _distributed()
    if dist is None or not isinstance(group, dist.ProcessGroup) or dist.get_rank(group) < 0:
        raise UsageError(
            f"group must be a torch process group that this process belongs to, not {group!r}\n"
            "hint: pass this rank's data-parallel group, such as mesh.get_group('dp')"
        )
    return Ranks(dist.get_rank(group), dist.get_world_size(group), "group=")


def neighbours() -> int:
    """How many ranks on this node there are."""
    slurm = [] if _is_in_slurm_shell() else ["SLURM_STEP_TASKS_PER_NODE"]
    return _first_count("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", *slurm)


def sharing_cpus() -> int:
    """How many ranks share the CPUs that this process may use. A launcher may have given each its own."""
    if os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE"):
        return neighbours()
    on_node = _first_count("SLURM_CPUS_ON_NODE") if os.environ.get("SLURM_CPUS_ON_NODE") else os.cpu_count() or 1
    return min(max(round(neighbours() * len(os.sched_getaffinity(0)) / on_node), 1), neighbours())


def _first_count(*variables: str) -> int:
    counts = (re.match(r"\d{1,6}", os.environ.get(name, "")) for name in variables)
    return max(next((int(count[0]) for count in counts if count), 1), 1)


_made: collections.Counter[str] = collections.Counter()


def meeting_point(split: str) -> str:
    """Ranks run the same program, so their nth Loaders of a split are meant to be the same."""
    _made[split] += 1
    return f"shardfeed/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{split}/{_made[split]}"


def store() -> Any:
    """torch.distributed's, or None."""
    dist = _distributed()
    return None if dist is None else dist.distributed_c10d._get_default_store()


def check_agreement(key: str, ranks: Ranks, group: Any, settings: Mapping[str, Any]) -> bool:
    """Compares `settings` with those of the first rank that got here, without waiting. Returns whether it could."""
    dist = _distributed()
    if dist is None or ranks.world_size == 1:
        return False
    members = "" if group is None else min(dist.get_process_group_ranks(group))
    ours = json.dumps([dist.get_rank(), settings])
    other, theirs = json.loads(store().compare_set(f"{key}/{ranks.world_size}/{members}", "", ours))
    differences = [
        f"{name} is {value} on rank {dist.get_rank()} and {theirs.get(name)} on rank {other}"
        for name, value in settings.items()
        if theirs.get(name) != value
    ]
    if differences:
        raise UsageError(
            f"the ranks would lose or repeat samples: {'; '.join(differences)}\n"
            "hint: give all ranks one manifest and the same options, and make their Loaders in the same order; "
            "for a Loader that one rank reads alone, pass rank=0 and world_size=1"
        )
    return True
