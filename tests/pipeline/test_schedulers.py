import json
import socket

import pytest

from eld_jax.pipeline.schedulers import own_gpus
from tests.helpers import finish, start_python, textures, write_shards

EIGHT = "0,1,2,3,4,5,6,7"


def slurm(layout, node, local, visible=EIGHT, **others):
    named = {"STEP_TASKS_PER_NODE": layout, "NODEID": node, "LOCALID": local, "GPUS_ON_NODE": 8}
    own = {f"SLURM_{name}": str(value) for name, value in (named | others).items()}
    return own | {"CUDA_VISIBLE_DEVICES": visible}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (slurm("1(x4)", 2, 0), "all"),
        (slurm("8(x2)", 1, 5), "5"),
        (slurm("2(x3),1", 2, 1), "4,5,6,7"),
        (slurm("2(x3),1", 3, 0), "all"),
        (slurm("8", 0, 5, "5", GPUS_PER_TASK=1), "all"),
        (slurm("8", 0, 5, "0", GPUS_ON_NODE=1), "all"),
        (slurm("2", 0, 1, "0,1,2,3", GPUS_PER_TASK="h100:4", GPUS_ON_NODE=4), "all"),
        (slurm("2", 0, 1, GPUS_PER_TASK=4), "4,5,6,7"),
        (slurm("1", 0, 0) | {"JAX_LOCAL_DEVICE_IDS": "2"}, None),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "1", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}, "all"),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4", "OMPI_COMM_WORLD_LOCAL_RANK": "3"}, None),
        ({}, None),
    ],
)
def test_a_tasks_gpus(environment, expected):
    assert own_gpus(environment) == expected


@pytest.mark.parametrize("tasks", range(2, 9))
def test_the_tasks_of_a_node_use_each_gpu_once(tasks):
    assert ",".join(own_gpus(slurm(tasks, 0, local)) for local in range(tasks)) == EIGHT


@pytest.mark.parametrize(
    ("layout", "expected"), [("1(x2)", ["all", "all"]), ("2", ["0", "1"])], ids=["node", "gpu"]
)
def test_hosts_join_by_slurms_variables(scorer_folder, tmp_path, layout, expected):
    program = """
import atexit, json, jax
from eld_jax.cli.main import main
atexit.register(lambda: print(json.dumps(jax.config.values["jax_cuda_visible_devices"])))
main()
"""
    source = write_shards(tmp_path / "shards", textures(20), 2)
    command = ("score", source, "-o", tmp_path / "table", "--scorer", scorer_folder, "--no-views")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    job = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": 2, "GPUS_ON_NODE": 2}
    loopback = {"JAX_COORDINATOR_PORT": port, "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    places = [(task, 0) if "x" in layout else (0, task) for task in (0, 1)]
    own = (slurm(layout, *place, "0,1", PROCID=i, **job) for i, place in enumerate(places))
    hosts = [start_python("-c", program, *command, "--distributed", **e, **loopback) for e in own]
    try:
        outputs = [finish(host).splitlines() for host in hosts]
    finally:
        hosts[1].kill()
    assert all("20 rows; 20 scored" in lines[-2] for lines in outputs)
    assert [json.loads(lines[-1]) for lines in outputs] == expected
