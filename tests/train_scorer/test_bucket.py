"""A run in a bucket needs no disk that its hosts share."""

import shutil
import signal

import numpy as np
import pytest

from eld_jax import InputError, compare, load_scorer, score_to_table
from eld_jax.files.locations import cache_folder
from tests.helpers import finish, joining, kill_when, start_python
from tests.train_scorer.test_resume import before_step, logged, saved_steps
from train_scorer.run import train


def assert_ends_alike(run, unbroken):
    """The entry after a resume is the mean of fewer steps, so only its place is compared."""
    for tag in ("training/loss", "held_out/loss"):
        own, expected = logged(run, tag), logged(unbroken, tag)
        assert own[:, 0].tolist() == expected[:, 0].tolist()
        np.testing.assert_allclose(own[-2:], expected[-2:], rtol=1e-4)


def test_a_stopped_run_ends_on_another_machine_with_the_same_bits(
    tiny, bucket, monkeypatch, tmp_path
):
    url = f"{bucket.url}/run"
    with monkeypatch.context() as patch:
        before_step(patch, 13, lambda _: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(InputError, match="stopped after step 11"):
            train(tiny.data, url, tiny.config)
    with pytest.raises(InputError, match="is unfinished"):
        load_scorer(url)
    shutil.rmtree(cache_folder() / "outgoing")
    with pytest.raises(InputError, match="seed was 0"):
        train(tiny.data, url, tiny.config.override({"seed": 1}))
    bucket.server.files.pipe_file(f"{url}/checkpoints/20/state/half", b"of an upload")

    assert train(tiny.data, url, tiny.config).fingerprint == tiny.scorer.fingerprint
    assert list(cache_folder().glob("outgoing/*")) == []
    copy = bucket.download("run")
    assert saved_steps(copy) == [11, 40]
    assert_ends_alike(copy, tiny.run)
    for name in ("weights.safetensors", "reference.safetensors", "scorer.json"):
        assert (copy / name).read_bytes() == (tiny.run / name).read_bytes()
    assert train(tiny.data, url, tiny.config).fingerprint == load_scorer(url).fingerprint

    score_to_table(tiny.data, tmp_path / "table", url)
    assert compare(tmp_path / "table")[0].n == 60
    with pytest.raises(InputError, match="give --scorer s3://"):
        score_to_table(tiny.data, tmp_path / "table")


def test_two_hosts_with_disks_of_their_own_resume_after_a_kill(tiny, bucket, tmp_path):
    def start(*flags):
        command = ("-m", "train_scorer", tiny.data, "-o", f"{bucket.url}/run", *tiny.flags, *flags)
        return [
            start_python(*command, *own, ELD_JAX_CACHE=str(tmp_path / f"host{index}"))
            for index, own in enumerate(joining(2))
        ]

    hosts = start("--checkpoint-seconds", 0)
    try:
        kill_when(hosts[0], lambda: any("checkpoints/19/" in p for _, p in bucket.relay.requests))
        hosts[1].kill()
        hosts[1].communicate()
        hosts = start()
        assert "resuming after step" in hosts[0].communicate(timeout=600)[1]
        finish(hosts[1])
    finally:
        for host in hosts:
            host.kill()
    assert load_scorer(f"{bucket.url}/run").provenance["devices"] == "2 x cpu"
    assert_ends_alike(bucket.download("run"), tiny.run)
