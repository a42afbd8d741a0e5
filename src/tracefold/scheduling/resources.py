"""What jobs ask Slurm for, as Snakemake resources."""

import math
import re
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from tracefold.config.capture import duration_s
from tracefold.config.model import Config
from tracefold.core.errors import InputError
from tracefold.core.memory import Needs
from tracefold.scheduling import slurm
from tracefold.scheduling.gpu_types import chosen_type, gpu_types

DEFAULT_TIME_S = 3600
ANALYSIS_TIME_S = 1800
# Other traces take more for their size, and other nodes and their disks are slower.
MEMORY_MARGIN, TIME_MARGIN = 1.5, 5
# Of a job that reads no traces. It gets 8 GB.
USUAL_NEEDS = Needs(5 * 2**30, 0)
MAX_DEFAULT_CPUS_PER_GPU = 8
MEMORY_SHARE = 0.9
# What Slurm says of a node whose memory it was never told.
UNKNOWN_MEMORY_MB = 1

SBATCH_FLAGS = {
    "slurm_partition": "--partition",
    "slurm_account": "--account",
    "qos": "--qos",
    "constraint": "--constraint",
    "nodes": "--nodes",
    "tasks": "--ntasks",
    "gres": "--gres",
    "cpus_per_task": "--cpus-per-task",
    "mem_mb": "--mem",
    "runtime": "--time",
}
MEMORY_FLAG = re.compile(r"--mem(-per-[cg]pu)?(?==|$)")
PLUGINS_GPU_TYPE = re.compile(r"[A-Za-z0-9_.]*")

# Snakemake leaves out a resource that is null, but wants a number for those that have units.
NO_RESOURCES: dict[str, Any] = dict.fromkeys([*SBATCH_FLAGS, "mpi", "slurm_extra"]) | {
    "mem_mb": 0,
    "runtime": 0,
}


def cpu_resources(
    config: Config, on_slurm: bool = False, needs: Needs = USUAL_NEEDS
) -> dict[str, Any]:
    """The resources of a CPU job. A local run ignores them."""
    cluster = config.cluster
    # Few distinct requests, since Slurm is asked about each.
    fitting_gb = 2 ** math.ceil(math.log2(max(MEMORY_MARGIN * needs.memory_bytes / 2**30, 2)))
    memory_gb = cluster.analysis_memory_gb or fitting_gb
    time_s = ANALYSIS_TIME_S * (1 + int(TIME_MARGIN * needs.seconds / ANALYSIS_TIME_S + 0.5))
    if cluster.analysis_time:
        time_s = duration_s(cluster.analysis_time)
    elif on_slurm and time_s > ANALYSIS_TIME_S:
        time_s = min(time_s, slurm.partition(cluster.analysis_partition).time_limit_s or time_s)
    resources = _given(
        # Otherwise the Slurm plugin adds an srun, from whose environment it takes SLURM_CONF.
        mpi="",
        slurm_partition=cluster.analysis_partition,
        slurm_account=cluster.account,
        qos=cluster.analysis_qos,
        runtime=math.ceil(time_s / 60),
        mem_mb=0 if memory_gb == "none" else round(memory_gb * 1024),
    )
    is_guess = on_slurm and cluster.analysis_memory_gb is None
    return _without_refused_memory(resources) if is_guess else resources


def gpu_resources(
    config: Config,
    on_slurm: bool,
    world_size: int = 1,
    gpus_per_rank: int = 1,
    time: str | None = None,
    used_before: Sequence[str] = (),
) -> dict[str, Any]:
    """The resources of a GPU job, with null for those that do not apply.

    What the config leaves open comes from `sinfo`. The job's shell runs once, on its first node.
    """
    if not on_slurm:
        return dict(NO_RESOURCES)
    if re.search(r"""[\s'"$&;()]""", sys.executable):
        raise InputError(
            f"{sys.executable}: Snakemake leaves this path unquoted in Slurm jobs, which then "
            "cannot start. Install tracefold in a folder without spaces or quotes in its path"
        )
    cluster = config.cluster
    gpu_type = chosen_type(cluster, used_before)
    partition = slurm.partition(cluster.partition, gpu_type)
    if not partition.gpus_per_node:
        offered = ", ".join(filter(None, gpu_types(slurm.nodes_of(cluster.partition))))
        raise InputError(
            f"cluster: the partition '{partition.name}' has no {gpu_type or 'such'} GPUs. "
            + (f"Its types are {offered}. " if offered else "")
            + "Set `partition` to one that `sinfo -o '%P %G'` shows with gpu:N"
        )
    gpus_per_node = cluster.gpus_per_node or partition.gpus_per_node
    if not gpus_per_rank <= gpus_per_node <= partition.gpus_per_node:
        raise InputError(
            f"cluster: {max(gpus_per_rank, gpus_per_node)} GPUs do not fit on a node; it offers "
            f"{min(gpus_per_node, partition.gpus_per_node)}. Check gpus_per_node and gpus_per_rank"
        )
    nodes = math.ceil(world_size / (gpus_per_node // gpus_per_rank))
    ranks_per_node = math.ceil(world_size / nodes)
    gpus = ranks_per_node * gpus_per_rank
    cpus_per_gpu = cluster.cpus_per_gpu or max(
        1, min(MAX_DEFAULT_CPUS_PER_GPU, partition.cpus_per_node // partition.gpus_per_node)
    )
    limit = time or cluster.time
    time_s = duration_s(limit) if limit else min(DEFAULT_TIME_S, partition.time_limit_s or math.inf)
    gres = ":".join(filter(None, ["gpu", gpu_type, str(gpus)]))
    extra = [f"--ntasks-per-node={ranks_per_node}", *map(_spelled, cluster.sbatch_flags)]
    resources: dict[str, Any] = NO_RESOURCES | {
        # With an empty `mpi`, the Slurm plugin neither multiplies tasks by GPUs nor wraps the job
        # in a one-node srun. Its own `tasks` and `gpu` resources give wrong layouts.
        "mpi": "",
        "nodes": nodes,
        "gres": gres,
        "slurm_extra": " ".join(extra),
        "cpus_per_task": cpus_per_gpu * gpus_per_rank,
        "runtime": math.ceil(time_s / 60),
        "slurm_partition": cluster.partition,
        "slurm_account": cluster.account,
        "qos": cluster.qos,
        "constraint": cluster.constraint,
    }
    if not PLUGINS_GPU_TYPE.fullmatch(gpu_type or ""):
        # The plugin refuses a type such as a100-80gb. Without `gres` it insists on `tasks`.
        resources |= {"gres": None, "tasks": nodes * ranks_per_node}
        resources["slurm_extra"] += f" --gres''={shlex.quote(gres)}"
    given_gb = cluster.memory_gb_per_gpu
    if given_gb == "none" or any(map(MEMORY_FLAG.match, cluster.sbatch_flags)):
        return resources
    if given_gb:
        return resources | {"mem_mb": math.ceil(given_gb * 1024 * gpus)}
    if partition.memory_mb_per_node <= UNKNOWN_MEMORY_MB:
        return resources
    share_mb = MEMORY_SHARE * partition.memory_mb_per_node / partition.gpus_per_node
    return _without_refused_memory(resources | {"mem_mb": math.ceil(share_mb * gpus)})


def sbatch_flags(resources: dict[str, Any]) -> list[str]:
    flags = [f"{flag}={resources[key]}" for key, flag in SBATCH_FLAGS.items() if resources.get(key)]
    return flags + shlex.split(resources.get("slurm_extra") or "")


def asked_gpus(resources: dict[str, Any]) -> tuple[str | None, int]:
    """Their type, and how many on each node."""
    for flag in sbatch_flags(resources):
        if found := re.fullmatch(r"--gres=gpu:(?:(.+):)?(\d+)", flag):
            return found[1], int(found[2])
    return None, 0


def _spelled(flag: str) -> str:
    """For the shell in which the plugin runs sbatch.

    The plugin has no resource for `--mem=0`, and refuses the flag lest it clash with its own. Here
    it has none of its own, and an empty pair of quotes keeps the flag from its search.
    """
    if found := MEMORY_FLAG.match(flag):
        rest = flag[found.end() :]
        return f"{found[0]}''{shlex.quote(rest) if rest else ''}"
    return shlex.quote(flag)


def _without_refused_memory(resources: dict[str, Any]) -> dict[str, Any]:
    """Some sites refuse --mem, and some nodes have less than the default."""
    without = resources | {"mem_mb": 0}
    objection = slurm.objection(*sbatch_flags(resources))
    is_to_blame = objection and objection != slurm.objection(*sbatch_flags(without))
    return without if is_to_blame else resources


def _given(**resources: Any) -> dict[str, Any]:
    return {name: value for name, value in resources.items() if value is not None}
