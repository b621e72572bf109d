"""When the machine or the user stops a command, files are whole or absent, and it can run again."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from eld_jax import InputError, compare, extract_features, score, select_images
from eld_jax.decode import pictures
from tests.helpers import ROOT, encode, start_python, textures, write_folder

IMAGES = textures(20)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_folder(Path("set"), IMAGES)


@pytest.fixture
def selecting(here, scorer_folder):
    outputs = "-o", "m.csv", "--export", "out", "--report", "page.html"
    return ["select", here, "-n", "9", *outputs, "--scorer", scorer_folder]


def visible(folder):
    return [path for path in Path(folder).glob("*") if not path.name.startswith(".")]


@pytest.mark.parametrize("closes_errors", [False, True])
def test_a_closed_pipe_costs_no_file(selecting, closes_errors):
    Path("set/0.mask.png").write_bytes(encode(IMAGES[0]))
    Path("set/clip.mp4").write_bytes(b"\0\0\0\x18ftypisom")  # So that there is a notice to print.
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "eld_jax", *selecting],
        stdout=writer,
        stderr=writer if closes_errors else subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        text=True,
        check=False,
    )
    os.close(writer)
    assert (len(visible("out")), Path("m.csv").exists(), Path("page.html").exists()) == (
        10,
        True,
        True,
    )
    assert closes_errors or not any(word in done.stderr for word in ("Traceback", "Error", "error"))


def stop_at_third_move(stop):
    moves, rename = [], Path.rename

    def counted(path, target):
        if moves.append(path) or len(moves) == 3:
            stop()
        return rename(path, target)

    return counted


def test_ctrl_c_while_an_export_moves_into_place(eld, selecting, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            Path, "rename", stop_at_third_move(lambda: signal.raise_signal(signal.SIGINT))
        )
        done = eld(*selecting)
    assert (done.status, done.err, visible("out")) == (130, "stopped\n", [])
    assert (eld(*selecting).status, len(visible("out"))) == (0, 10)


def test_a_kill_at_that_moment_leaves_what_the_same_command_mends(eld, selecting):
    script = """
import os, pathlib
from eld_jax.cli.main import main
from tests.cli.test_failures import stop_at_third_move
pathlib.Path.rename = stop_at_third_move(lambda: os._exit(9))
main()
"""
    process = start_python("-c", script, *selecting)
    assert (process.communicate()[0], process.returncode, len(visible("out"))) == ("", 9, 2)
    Path("out/mine.txt").write_text("not part of the export")
    assert eld(*selecting).refused("not an empty folder")
    Path("out/mine.txt").unlink()
    assert (eld(*selecting).status, len(os.listdir("out"))) == (0, 10)


def test_a_manifest_and_a_report_inside_the_export(eld, here, scorer_folder):
    outputs = "-o", "out/m.parquet", "--export", "out", "--report", "out/pages/page.html"
    assert eld("select", here, "-n", 3, *outputs, "--scorer", scorer_folder).status == 0
    assert (len(visible("out")), Path("out/pages/page.html").exists()) == (6, True)


@pytest.mark.parametrize("module", ["numpy._core", "jaxlib", "flax"])
def test_ctrl_c_during_an_import_is_one_line(here, module):
    script = f"""
import signal, sys
class Finder:
    def find_spec(self, name, *_):
        if name.startswith({module!r}):
            sys.meta_path.remove(self)
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt as error:
                raise ImportError("initialization failed") from error
sys.meta_path.insert(0, Finder())
from eld_jax.cli.main import main
main()
"""
    process = start_python("-c", script, "compare", here)
    assert (*process.communicate(), process.returncode) == ("", "stopped\n", 130)


@pytest.mark.parametrize(
    "arguments",
    [
        ["score", "missing", "-o", "OUT"],
        ["compare", "missing", "--report", "OUT.html"],
        ["select", "missing", "-n", 1, "-o", "OUT.csv"],
        ["select", "missing", "-n", 1, "-o", "m.csv", "--export", "OUT"],
        ["sample", "missing", "-o", "OUT"],
        ["export", "--scorer", "missing", "-o", "OUT"],
        ["train", "missing", "-o", "OUT"],
    ],
)
@pytest.mark.parametrize(
    "place", ["set/0000.png/x", "/proc/x", "x" * 300], ids=["file", "proc", "long"]
)
def test_an_output_is_checked_before_any_work(eld, eld_train, here, arguments, place):
    name, *rest = (str(each).replace("OUT", place) for each in arguments)
    assert (eld_train(*rest) if name == "train" else eld(name, *rest)).refused("cannot be written")


def test_too_little_memory_for_one_image(eld, here, scorer_folder, monkeypatch):
    Path("set/huge.bmp").write_bytes(encode(IMAGES[0], "BMP"))
    command = "score", here, "-o", "table", "--scorer", scorer_folder

    def fail(*_):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(pictures, "deep_raster", fail)
        assert eld(*command).refused("huge.bmp", "not enough memory")
    assert "21 rows" in eld(*command).out


def test_a_full_disk_in_training(eld_train, tmp_path):
    np.save(tmp_path / "x.npy", textures(6, size=8))
    settings = "--size", 8, "--steps", 3, "--batch-size", 2, "--set", "model.widths=24"
    command = tmp_path / "x.npy", "-o", tmp_path / "run", *settings, "--checkpoint-seconds", 0
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
from train_scorer.command import main
main()
"""
    # Under that limit Python would leave its bytecode cut short, for other tests to find.
    process = start_python("-B", "-c", script, *command, JAX_ENABLE_COMPILATION_CACHE="false")
    *_, last = lines = process.communicate()[1].splitlines()
    assert (process.returncode, len(lines) <= 3, "cannot be written" in last) == (1, True, True), (
        lines
    )
    assert eld_train(*command).status == 0


@pytest.mark.parametrize("manifest", ["run:1.parquet", "run:1.csv"])
@pytest.mark.parametrize("name", ["ckpt:7", "12:30 run", "tfds:mine", "text:mine"])
def test_a_name_with_a_colon_selected_twice(eld, here, scorer_folder, name, manifest):
    here.rename(name)
    assert eld("score", name, "-o", "t:1", "--scorer", scorer_folder).status == 0
    for number, source in enumerate([name, name, "t:1"]):
        options = "-n", 3, "-o", manifest, "--export", f"out:{number}", "--scorer", scorer_folder
        assert eld("select", source, *options).status == 0


@pytest.mark.parametrize(
    "call",
    [
        lambda: score(None),
        lambda: score([None]),
        lambda: score(IMAGES, limit="3"),
        lambda: score(IMAGES, value_range="wide"),
        lambda: score([[[1], [1, 2]]]),
        lambda: score(IMAGES, 7),
        lambda: compare(IMAGES, by=3),
        lambda: compare(IMAGES, seed=0.5),
        lambda: select_images(IMAGES, 2.5),
        lambda: select_images(IMAGES, 2, cap="half"),
        lambda: extract_features(f"text:{ROOT / 'README.md'}"),
    ],
)
def test_wrong_types_from_python(call):
    with pytest.raises(InputError):
        call()
