import os
from importlib.metadata import version

os.environ["JAX_PLATFORMS"] = "cpu"  # Also stops JAX from looking for a cloud TPU.
os.environ["NO_GCE_CHECK"] = "true"  # And Google's libraries from looking for a cloud machine.
os.environ["no_proxy"] = "127.0.0.1"
os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"
# The tests' programs are tiny, so compiling them takes longer than running them.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1"
if version("jaxlib").startswith("0.10."):  # Later versions do not have this choice.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

import dataclasses
import itertools
import logging
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import jax
import numpy as np
import pytest
from hypothesis import settings
from matplotlib.figure import Figure

from eld_jax.cli.main import main as eld_main
from eld_jax.files import retrying
from eld_jax.measures.scorers.storage import write_scorer
from experiments.buckets import server as s3_server
from experiments.buckets.relay import relaying
from experiments.stand_ins import write_random_dinov2, write_random_resnet
from tests.helpers import random_scorer, textures
from tests.server import serve
from train_scorer.command import main as train_main

jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    """No test sees the user's caches, and subprocesses share what has been compiled."""
    root = tmp_path_factory.mktemp("caches")
    jax.config.update("jax_compilation_cache_dir", str(root / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(root / "jax"))
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        patch.setenv("TFDS_DATA_DIR", str(root / "tfds"))
        patch.setenv("HF_HOME", str(root / "hugging-face"))
        patch.setenv("ELD_JAX_CACHE", str(root / "eld-jax"))
        patch.setenv("ELD_JAX_MIRROR", (root / "no-mirror").as_uri())
        yield


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(retrying, "_PAUSES_SECONDS", (0, 0))
    monkeypatch.setattr(retrying, "_LATER_PAUSES_SECONDS", ())
    with serve() as httpd:
        yield httpd


@pytest.fixture(scope="session")
def _s3(tmp_path_factory):
    if not s3_server.is_installed():
        pytest.skip("needs SeaweedFS, an S3 server, as `weed` on the PATH")
    with (
        s3_server.serving(tmp_path_factory.mktemp("s3")) as store,
        relaying(store.port) as relay,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in s3_server.environment(relay.port).items():
            patch.setenv(name, value)
        patch.setenv("AWS_MAX_ATTEMPTS", "1")  # So that every failure reaches our own code.
        yield store, relay


@pytest.fixture
def bucket(_s3, tmp_path):
    """An empty folder on a real S3 server, which is reached through `relay`."""
    store, relay = _s3
    relay.refusals = relay.answered_bytes = 0
    relay.requests.clear()
    url, copies = f"s3://{s3_server.BUCKET}/{tmp_path.name}", itertools.count()

    def upload(folder, name):
        store.files.put(str(folder), f"{url}/{name}", recursive=True)
        return f"{url}/{name}"

    def download(name):
        store.files.get(f"{url}/{name}", str(copy := tmp_path / f"copy{next(copies)}"), True)
        return copy

    def names(name):
        return [
            each.partition(f"{tmp_path.name}/{name}/")[2]
            for each in store.files.find(f"{url}/{name}/")
        ]

    return SimpleNamespace(
        url=url, server=store, relay=relay, upload=upload, download=download, names=names
    )


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public images in ../shared/data, which are not part of the project")
    return folder


@pytest.fixture(scope="session")
def scorer():
    """Random weights at 16x16: quick, and sensitive to every pixel."""
    bare = random_scorer()
    reference = bare(textures(200, seed=99))
    return dataclasses.replace(bare, reference=reference, reference_side=16)


@pytest.fixture(scope="session")
def scorer_folder(scorer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scorer")
    write_scorer(scorer, folder)
    return folder


@pytest.fixture(scope="session")
def resnet_folder(tmp_path_factory):
    return write_random_resnet(tmp_path_factory.mktemp("resnet"))


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """The folder of a tiny DINOv2 with random weights."""
    return str(write_random_dinov2(tmp_path_factory.mktemp("encoders") / "tiny"))


@pytest.fixture
def quick_finish(monkeypatch):
    """Leaves out the parts of a run's ending that the trainer's own tests cover."""
    monkeypatch.setattr("train_scorer.calibration.measure_precision_errors", lambda *_: {})
    monkeypatch.setattr("train_scorer.report._figure", lambda *_: Figure((1, 1)))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    def refused(self, *words):
        """Bad input: a failing status, no result, and one line that says why."""
        assert self.status != 0
        assert self.out == ""
        assert len(self.err.splitlines()) == 1, self.err
        for word in words:
            assert str(word) in self.err
        return True


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs a command in this process. Any exception but an exit fails the test."""
    for package in ("eld_jax", "train_scorer"):
        logger = logging.getLogger(package)
        monkeypatch.setattr(logger, "handlers", [])
        monkeypatch.setattr(logger, "propagate", True)

    def run(main, arguments):
        monkeypatch.setattr(sys, "argv", ["command", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return Finished(exit_info.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def eld(command):
    return lambda *arguments: command(eld_main, arguments)


@pytest.fixture
def eld_train(command):
    return lambda *arguments: command(train_main, arguments)
