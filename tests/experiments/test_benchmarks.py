import inspect
import sys

import pytest

import eld_jax
from eld_jax.cli.main import app
from experiments.benchmarks import calls, survey
from experiments.benchmarks.inputs import CONTAINERS, Inputs
from experiments.benchmarks.processes import PROJECT, Version
from experiments.benchmarks.readers import READERS


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return Inputs(tmp_path_factory.mktemp("inputs"))


def test_every_command_and_public_function_is_timed(tmp_path):
    listed = survey.commands(Inputs(tmp_path), survey.Size(5, 100), tmp_path, tmp_path)
    commands = {each.callback.__name__ for each in app.registered_commands}
    assert {arguments[0] for arguments in listed.values()} == commands
    functions = [n for n in eld_jax.__all__ if inspect.isfunction(getattr(eld_jax, n))]
    assert [name for name in functions if f"ej.{name}" not in inspect.getsource(calls)] == []


def test_the_containers_hold_the_same_images(inputs, scorer):
    energies = {tuple(eld_jax.score(inputs.small_images(kind, 40), scorer)) for kind in CONTAINERS}
    assert list(map(len, energies)) == [40]


def test_a_process_is_measured_alone(tmp_path):
    program = "import time; held = b'x' * 200_000_000; time.sleep(0.5); print('done')"
    cost = Version(PROJECT, tmp_path).python(program)
    assert (cost.output, 200 < cost.megabytes < 260) == ("done\n", True)


@pytest.mark.parametrize("kind", READERS)
def test_each_reader_gives_the_thumbnails_of_its_librarys_loop(inputs, monkeypatch, kind):
    source = (reader := READERS[kind]).source(inputs, kind, 8)
    monkeypatch.setattr(sys, "argv", ["loop", str(source)])
    exec(reader.plain_loop, names := {})
    theirs = sorted(map(names["thumbnail"], eval(reader.images, names)))
    ours = sorted(pixels.tobytes() for pixels, _ in eld_jax.read_images(source, color=False))
    assert (len(ours), ours) == (8, theirs)
