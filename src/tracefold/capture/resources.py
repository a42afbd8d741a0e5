"""What jobs ask Slurm for, as Snakemake resources."""

import math
import shlex
from typing import Any

from tracefold.capture import slurm
from tracefold.config.capture import duration_s
from tracefold.config.model import Config
from tracefold.errors import InputError

DEFAULT_TIME_S = 3600
MAX_DEFAULT_CPUS_PER_GPU = 8
MEMORY_SHARE = 0.9

# Snakemake leaves out a resource that is null, but wants a number for those that have units.
NO_RESOURCES: dict[str, Any] = {"mem_mb": 0, "runtime": 0} | dict.fromkeys(
    "mpi nodes gres slurm_extra cpus_per_task slurm_partition slurm_account qos constraint".split()  # noqa: SIM905
)


def cpu_resources(config: Config) -> dict[str, Any]:
    """For `resources: **cpu_resources(CONFIG)`. A local run ignores them."""
    cluster = config.cluster
    return _given(
        slurm_partition=cluster.analysis_partition,
        slurm_account=cluster.account,
        qos=cluster.analysis_qos,
        runtime=math.ceil(duration_s(cluster.analysis_time) / 60),
        mem_mb=round(cluster.analysis_memory_gb * 1024),
    )


def gpu_resources(
    config: Config,
    on_slurm: bool,
    world_size: int = 1,
    gpus_per_rank: int = 1,
    time: str | None = None,
) -> dict[str, Any]:
    """The resources of a GPU job, with null for those that do not apply.

    What the config leaves open comes from `sinfo`. The job's shell runs once, on its first node.
    """
    if not on_slurm:
        return dict(NO_RESOURCES)
    cluster = config.cluster
    partition = slurm.partition(cluster.partition, cluster.gpu_type)
    if not partition.gpus_per_node:
        raise InputError(
            f"cluster: the partition '{partition.name}' has no {cluster.gpu_type or 'such'} GPUs. "
            "Set `partition` to one that `sinfo -o '%P %G'` shows with gpu:N"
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
    memory_mb_per_gpu = (cluster.memory_gb_per_gpu or 0) * 1024 or (
        MEMORY_SHARE * partition.memory_mb_per_node / partition.gpus_per_node
    )
    limit = time or cluster.time
    time_s = duration_s(limit) if limit else min(DEFAULT_TIME_S, partition.time_limit_s or math.inf)
    return {
        # With an empty `mpi`, the Slurm plugin neither multiplies tasks by GPUs nor wraps the job
        # in a one-node srun. Its own `tasks` and `gpu` resources give wrong layouts.
        "mpi": "",
        "nodes": nodes,
        "gres": ":".join(filter(None, ["gpu", cluster.gpu_type, str(gpus)])),
        "slurm_extra": shlex.join([f"--ntasks-per-node={ranks_per_node}", *cluster.sbatch_flags]),
        "cpus_per_task": cpus_per_gpu * gpus_per_rank,
        "mem_mb": math.ceil(memory_mb_per_gpu * gpus),
        "runtime": math.ceil(time_s / 60),
        "slurm_partition": cluster.partition,
        "slurm_account": cluster.account,
        "qos": cluster.qos,
        "constraint": cluster.constraint,
    }


def _given(**resources: Any) -> dict[str, Any]:
    return {name: value for name, value in resources.items() if value is not None}
