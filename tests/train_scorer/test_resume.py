"""A run gives one result, however it is broken up or spread out."""

import itertools
import json
import shutil
import signal

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from eld_jax import InputError, load_scorer
from eld_jax.files.holding import hold
from tests.helpers import finish, joining, kill_when, run_python, start_python, textures
from train_scorer.loop import evaluation, step
from train_scorer.loop.history import History
from train_scorer.run import train


def logged(run, tag):
    events = EventAccumulator(str(run / "logs")).Reload().Scalars(tag)
    return np.array([(event.step, event.value) for event in events])


def assert_same_losses(run, unbroken):
    for tag in ("training/space", "training/time", "held_out/loss"):
        np.testing.assert_allclose(logged(run, tag), logged(unbroken, tag), rtol=1e-4)


def saved_steps(run):
    return sorted(int(p.name) for p in run.glob("checkpoints/*") if p.name.isdigit())


def is_saving(run):
    return any(run.glob("checkpoints/*tmp*"))


def snapshot(run):
    files = (path for path in run.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in files if path.name != ".lock"}


def before_step(monkeypatch, number, action):
    """`action` may return another state."""
    take_step, calls = step.Trainer.step, itertools.count(1)

    def patched(self, state, batch):
        return take_step(self, (next(calls) == number and action(state)) or state, batch)

    monkeypatch.setattr(step.Trainer, "step", patched)


@pytest.fixture(scope="module")
def _stopped(tiny, tmp_path_factory):
    run = tmp_path_factory.mktemp("stopped")
    with pytest.MonkeyPatch.context() as patch:
        before_step(patch, 13, lambda _: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(InputError, match="stopped after step 11; the same command resumes"):
            train(tiny.data, run, tiny.config)
    assert saved_steps(run) == [11]
    return run


@pytest.fixture
def stopped(_stopped, tmp_path):
    return shutil.copytree(_stopped, tmp_path / "run")


def test_three_kills_change_no_bit(tiny, tmp_path):
    run = tmp_path / "run"
    command = ("-m", "train_scorer", tiny.data, "-o", run, *tiny.flags, "--checkpoint-seconds")

    def last_step():
        return max(saved_steps(run), default=0)

    kill_when(start_python(*command, 0), lambda: 0 < last_step() < 30 and is_saving(run))
    assert is_saving(run)
    first = last_step()
    kill_when(start_python(*command, 0), lambda: first + 10 < last_step() < 39)
    kill_when(start_python(*command, 60), lambda: last_step() == 40 and not is_saving(run))
    assert not (run / "scorer.json").exists()

    train(tiny.data, run, tiny.config)
    for name in ("weights.safetensors", "reference.safetensors", "scorer.json"):
        assert (run / name).read_bytes() == (tiny.run / name).read_bytes()
    assert not (run / "decoded").exists()


def test_moved_data_resumes_to_the_same_weights_and_logs(tiny, stopped, eld_train, tmp_path):
    moved = shutil.copy(tiny.data, tmp_path / "moved.npy")
    done = eld_train(moved, "-o", stopped, *tiny.flags)
    assert done.status == 0
    assert "resuming after step 11" in done.err
    assert load_scorer(stopped).fingerprint == tiny.scorer.fingerprint
    assert logged(stopped, "training/loss")[:, 0].tolist() == [10, 20, 30, 40]


def test_runs_that_start_within_a_second_keep_each_others_logs(tmp_path):
    for done in range(4):
        history = History(tmp_path / "logs", {}, done)
        history.add(done + 1, {"loss": 1.0})
        history.close()
    assert logged(tmp_path, "loss")[:, 0].tolist() == [1, 2, 3, 4]


def test_eight_devices_agree_with_one(tiny, tmp_path):
    run_python(
        "-m", "train_scorer", tiny.data, "-o", tmp_path, *tiny.flags, JAX_NUM_CPU_DEVICES="8"
    )
    assert load_scorer(tmp_path).provenance["devices"] == "8 x cpu"
    assert_same_losses(tmp_path, tiny.run)


def test_a_run_resumes_on_more_devices(tiny, stopped):
    run_python("-m", "train_scorer", tiny.data, "-o", stopped, *tiny.flags, JAX_NUM_CPU_DEVICES="8")
    for tag in ("training/loss", "held_out/loss"):
        np.testing.assert_allclose(logged(stopped, tag)[-1], logged(tiny.run, tag)[-1], rtol=1e-4)


def test_two_hosts_agree_with_one_and_resume_on_one(tiny, tmp_path):
    run = tmp_path / "run"
    command = ("-m", "train_scorer", tiny.data, "-o", run, *tiny.flags, "--checkpoint-seconds", 0)
    hosts = [start_python(*command, *flags) for flags in joining(2)]
    try:
        assert ["--scorer" in finish(host) for host in hosts] == [True, False]
    finally:
        hosts[1].kill()
    assert load_scorer(run).provenance["devices"] == "2 x cpu"
    assert_same_losses(run, tiny.run)

    assert saved_steps(run) == [39, 40]
    shutil.rmtree(run / "checkpoints/40")
    (run / "scorer.json").unlink()
    resumed = train(tiny.data, run, tiny.config)
    np.testing.assert_allclose(resumed.reference, tiny.scorer.reference, rtol=1e-3)


def test_a_batch_that_does_not_fit_is_taken_in_passes(tiny, eld_train, tmp_path, monkeypatch):
    monkeypatch.setattr("eld_jax.measures.memory._CPU_BYTES", 1)
    done = eld_train(tiny.data, "-o", tmp_path, *tiny.flags)
    assert "12 passes of 1 crops" in done.err
    assert_same_losses(tmp_path, tiny.run)


def test_a_lack_of_memory_at_the_end_loses_no_step(tiny, tmp_path, monkeypatch):
    loss, most = evaluation._loss, [0]

    def short_of_memory(model, pixels, *others):
        if len(pixels) > most[0]:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return loss(model, pixels, *others)

    monkeypatch.setattr(evaluation, "_loss", short_of_memory)
    with pytest.raises(InputError, match="even one image"):
        train(tiny.data, tmp_path, tiny.config)
    assert saved_steps(tmp_path) == [40]
    most[0] = 16
    finished = train(tiny.data, tmp_path, tiny.config)
    assert finished.fingerprint == tiny.scorer.fingerprint
    expected = tiny.scorer.provenance["held_out_loss"]
    assert finished.provenance["held_out_loss"] == pytest.approx(expected, rel=1e-4)


def test_a_changed_job_is_refused_by_name_and_loses_nothing(tiny, stopped, eld_train, tmp_path):
    before = snapshot(stopped)

    def rerun(data, *flags):
        return eld_train(data, "-o", stopped, *tiny.flags, *flags)

    changed = rerun(tiny.data, "--learning-rate", 0.5, "--set", "model.depth=1")
    assert changed.refused("learning_rate was 0.02, and is now 0.5", "model.depth was 2")
    assert rerun(tiny.data, "--group", "label").refused("group was None")
    assert rerun(tiny.data, "--reference", tiny.data).refused("reference was none")
    other, images = tmp_path / tiny.data.name, np.load(tiny.data)
    np.save(other, images[:-1])
    assert rerun(other).refused("60 images of images.npy", "now 59")
    images[30, 0, 0] ^= 1
    np.save(other, images)
    assert rerun(other).refused("other pixels")
    with hold(stopped):
        assert rerun(tiny.data).refused("another run is writing")
    assert snapshot(stopped) == before


def test_a_finished_run_is_left_as_it_is(tiny, eld_train):
    before = snapshot(tiny.run)
    done = eld_train(tiny.data, "-o", tiny.run, *tiny.flags)
    assert done.status == 0
    assert "finished already" in done.err
    assert eld_train(tiny.data, "-o", tiny.run, *tiny.flags, "--seed", 1).refused("seed was 0")
    assert snapshot(tiny.run) == before


def test_a_later_format_and_a_damaged_checkpoint_are_named(tiny, stopped, eld_train):
    command = (tiny.data, "-o", stopped, *tiny.flags)
    shutil.rmtree(stopped / "checkpoints/11/state")
    done = eld_train(*command)
    assert done.status == 1
    assert "checkpoints/11 cannot be read" in done.err
    record = stopped / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 3}))
    assert eld_train(*command).refused("upgrade")


def test_a_loss_that_is_not_finite_leaves_the_last_good_checkpoint(tiny, stopped, monkeypatch):
    def explode(state):
        return state._replace(weights=jax.tree.map(lambda w: 1e30 * w, state.weights))

    with monkeypatch.context() as patch:
        before_step(patch, 4, explode)
        with pytest.raises(InputError, match=r"finite at step 15; the checkpoint of step 13 is"):
            train(tiny.data, stopped, tiny.config, checkpoint_seconds=0)
    assert not (stopped / "scorer.json").exists()
    assert train(tiny.data, stopped, tiny.config).fingerprint == tiny.scorer.fingerprint


def test_a_run_without_a_checkpoint_makes_way_for_another(tiny, tmp_path):
    with pytest.raises(InputError, match="stopped being finite"):
        train(textures(9, size=8), tmp_path, tiny.config.override({"learning_rate": 1e30}))
    assert train(tiny.data, tmp_path, tiny.config).fingerprint == tiny.scorer.fingerprint
