import os
import stat

import pytest

from eld_jax.cli.compiled_code import keep_compiled_code
from tests.helpers import run_python, textures, write_folder

SETTING = "JAX_COMPILATION_CACHE_DIR"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "JAX_" not in k[:4]})
    os.environ.update(ELD_JAX_CACHE=str(tmp_path / "cache"), JAX_PLATFORMS="cpu")
    return tmp_path / "cache"


def test_a_second_run_compiles_nothing_new(cache, tmp_path, scorer_folder):
    command = "-m", "eld_jax", "compare", write_folder(tmp_path / "x", textures(5))
    first = run_python(*command, "--scorer", scorer_folder)
    kept = {path: path.stat().st_mtime_ns for path in (cache / "compiled").glob("*-cache")}
    assert kept
    assert stat.S_IMODE((cache / "compiled").stat().st_mode) == 0o700
    assert run_python(*command, "--scorer", scorer_folder) == first
    assert {p: p.stat().st_mtime_ns for p in (cache / "compiled").glob("*-cache")} == kept


@pytest.mark.parametrize(
    ("name", "mode", "is_used"),
    [
        ("compiled", 0o755, True),
        ("compiled", 0o770, False),
        (".", 0o777, False),
        (".", 0o1777, True),
    ],
)
def test_a_folder_that_others_could_write_or_replace_is_not_used(cache, name, mode, is_used):
    (cache / "compiled").mkdir(0o700, parents=True)
    (cache / name).chmod(mode)
    keep_compiled_code()
    assert (SETTING in os.environ) == is_used


def test_nor_is_another_users_or_one_that_cannot_be_made(cache, monkeypatch):
    cache.write_text("a file")
    keep_compiled_code()
    cache.unlink()
    monkeypatch.setattr(os, "getuid", lambda own=os.getuid(): own + 1)  # noqa: B008
    keep_compiled_code()
    assert SETTING not in os.environ


def test_a_users_own_setting_stands(cache):
    os.environ[SETTING] = ""
    keep_compiled_code()
    assert (os.environ[SETTING], cache.exists()) == ("", False)
