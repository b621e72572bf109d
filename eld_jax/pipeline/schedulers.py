"""Which of a node's GPUs belong to this task, under Slurm or Open MPI.

JAX gives each task the one GPU of its local rank. One task a node would then use one GPU of eight,
and a task that Slurm has bound to its own GPU would ask for one that it cannot see.
"""

import re
from collections.abc import Mapping

ALL = "all"


def own_gpus(environment: Mapping[str, str]) -> str | None:
    """As JAX's `jax_cuda_visible_devices`: places among the visible ones. None leaves it to JAX."""
    if environment.get("JAX_LOCAL_DEVICE_IDS") or (place := _place_on_node(environment)) is None:
        return None
    rank, tasks = place
    listed = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", 0))
    visible = len(listed.split(",")) if listed else on_node
    per_task = environment.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    is_bound = 0 < visible < max(on_node, tasks) or per_task == str(visible)
    if tasks == 1 or is_bound:
        return ALL
    own = range(rank * visible // tasks, (rank + 1) * visible // tasks)
    return ",".join(map(str, own)) or None


def _place_on_node(environment: Mapping[str, str]) -> tuple[int, int] | None:
    """This task's rank among those of its node, and their number."""
    if tasks := environment.get("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return int(environment["OMPI_COMM_WORLD_LOCAL_RANK"]), int(tasks)
    # As in "2(x3),1", for three nodes of two tasks and one of one.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(count) for count, times in runs for _ in range(int(times or 1))]
    if not counts:
        return None
    return int(environment["SLURM_LOCALID"]), counts[int(environment["SLURM_NODEID"])]
