import dataclasses
import itertools
import logging
import os
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from eld_jax import InputError, load_scorer, progress, score
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.measures.pixels import pixels
from eld_jax.measures.scorers import scorer as scorer_module
from eld_jax.pipeline import loop as pipeline
from eld_jax.processes import WorkerDied, WorkerProcess
from eld_jax.sources.images import open_images
from eld_jax.threads import available_cores
from tests.helpers import picture, start_python, textures, write_folder, write_shards

IMAGES = textures(200)


@pytest.mark.parametrize(
    ("decoding", "device", "limit"), [(1, 0, "decoding"), (1, 1, "the device")]
)
def test_the_progress_line_names_the_limit(scorer, monkeypatch, caplog, decoding, device, limit):
    """The clock is a made-up one, which only these two stages move."""
    now = [0.0]
    small = dataclasses.replace(scorer, batch_size=8)

    work_through, start = pipeline.work_through, small.compiled.start

    def decoding_slowly(*arguments, **options):
        for result in work_through(*arguments, **options):
            now[0] += len(result.rows) * decoding / 80
            yield result

    def starting(stack):
        def waiting(result):
            now[0] += device / 10
            return result

        return lambda: waiting(start(stack)())

    monkeypatch.setattr(pipeline.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(pipeline, "work_through", decoding_slowly)
    monkeypatch.setattr(small.compiled, "start", starting)
    monkeypatch.setattr(progress, "_SECONDS_PER_LINE", 0)
    caplog.set_level(logging.INFO, "eld_jax")
    *_, last = pipeline.run_measures(open_images(IMAGES), [small.measure], print)
    assert last.limit == limit
    assert "200 of 200" in caplog.messages[-1]
    assert caplog.messages[-1].endswith(f"limited by {limit}")


@pytest.fixture(scope="module")
def half(scorer_folder):
    return load_scorer(scorer_folder, precision="half")


@pytest.fixture(scope="module")
def error(half, scorer):
    unchecked = dataclasses.replace(half, checks_precision=False)
    return np.abs(unchecked(IMAGES) - scorer(IMAGES)).max() * 10 / (256 * np.log(10))


def test_half_passes_within_the_bound_and_loses_no_image(half, scorer, error, monkeypatch):
    monkeypatch.setattr(scorer_module, "TOLERANCE_DB", 1.01 * error)
    assert half.precision == "float16"
    assert half.check_precision(IMAGES) == pytest.approx(error)
    np.testing.assert_array_equal(score(iter(np.split(IMAGES, 10)), half), half(IMAGES))


def test_half_is_refused_past_the_bound_before_it_starts(
    half, error, eld, scorer_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(scorer_module, "TOLERANCE_DB", error / 10)
    shards = write_shards(tmp_path / "shards", IMAGES, 3)
    flags = ("--scorer", scorer_folder, "--precision", "half")
    assert eld("score", shards, "-o", tmp_path / "table", *flags).refused("float16 is off by")
    assert not (tmp_path / "table").exists()
    for use in (half, lambda x: score(x, half), lambda x: score([x], half)):
        with pytest.raises(InputError, match="--precision float32"):
            use(IMAGES)


@pytest.mark.parametrize("batch_size", [1, 7, 64, 300])
def test_each_measure_gets_its_own_pixels_and_rows_stay_in_line(scorer, tmp_path, batch_size):
    images = textures(150, size=24, channels=3)
    folder = write_folder(tmp_path, images)
    (folder / "0070.png").write_bytes(b"broken")
    small, colour = dataclasses.replace(scorer, batch_size=batch_size), Preprocessing(8, 8, 3)
    measures, skipped = [small.measure, pixels(colour), small.measure], []
    steps = list(pipeline.run_measures(open_images(folder), measures, skipped.append))

    def column(index, name):
        return np.concatenate([step.columns[index][name] for step in steps])

    rows = [int(each[:4]) for step in steps for each in step.rows["id"].to_pylist()]
    assert (rows, [each.id for each in skipped]) == ([*range(70), *range(71, 150)], ["0070.png"])
    np.testing.assert_allclose(column(0, "energy"), score(images[rows], scorer), rtol=1e-4)
    np.testing.assert_array_equal(column(1, "pixels"), [colour(picture(x)) for x in images[rows]])
    assert all(step.columns[0] is step.columns[2] for step in steps)


def test_a_stream_is_read_only_a_bounded_way_ahead(scorer):
    taken = itertools.count()
    endless = (IMAGES[:10] for _ in taken)
    steps = pipeline.run_measures(open_images(endless), [scorer.measure], print)
    next(steps)
    steps.close()
    assert 10 * next(taken) <= 512 * (2 * available_cores() + 3)


def test_workers_end_with_a_killed_run(tmp_path):
    np.save(tmp_path / "x.npy", IMAGES.repeat(20, axis=0))
    script = """
import sys, time
from eld_jax import read_images
from eld_jax.pipeline import workers
workers.IMAGES_BEFORE_PROCESSES, children, start = 0, [], workers.WorkerProcess
workers.WorkerProcess = lambda: children.append(1) or start()
for _ in read_images(sys.argv[1]):
    print(len(children), flush=True)
    time.sleep(60)
"""
    process = start_python("-c", script, tmp_path / "x.npy")
    assert int(process.stdout.readline()) > 0
    process.kill()
    process.communicate(timeout=50)  # It returns once no worker holds the pipes.


DIES_WHILE_ANSWERING = """bytes(2**22), type("Last", (), {
    "__reduce__": lambda _: __import__("signal").raise_signal(9)
})()"""


def test_a_worker_that_is_killed_in_the_middle_of_its_answer_is_noticed():
    with closing(WorkerProcess()) as worker:
        assert worker.run(os.getpid) != os.getpid()
        with pytest.raises(ZeroDivisionError):
            worker.run(partial(divmod, 1, 0))
        for job in (partial(eval, DIES_WHILE_ANSWERING, {}), os.getpid):
            with pytest.raises(WorkerDied):
                worker.run(job)
