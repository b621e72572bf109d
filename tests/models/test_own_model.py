import json
import re
import shlex
import sys
import tomllib

import pytest

from eld_jax.models import registry
from tests.helpers import ROOT, textures, write_folder


def block(language):
    page = (ROOT / "docs/how-to-own-scorer.md").read_text()
    return re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """What `pip install` would leave, and a second entry that is broken."""
    (tmp_path / "neighbours.py").write_text(block("python"))
    ((group, entries),) = tomllib.loads(block("toml"))["project"]["entry-points"].items()
    lines = [f"[{group}]", "broken = missing:Config", *(f"{k} = {v}" for k, v in entries.items())]
    (info := tmp_path / "neighbours-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: neighbours\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    registry.installed_models.cache_clear()
    yield
    registry.installed_models.cache_clear()
    sys.modules.pop("neighbours", None)


@pytest.mark.usefixtures("installed")
@pytest.mark.usefixtures("quick_finish")
def test_the_how_to_runs_and_a_saved_name_imports_nothing(eld, eld_train, tmp_path, rng):
    write_folder(tmp_path / "real", textures(200, size=64))
    write_folder(tmp_path / "samples", rng.integers(256, size=(10, 64, 64), dtype="u1"))
    training, comparing = (shlex.split(line)[1:] for line in block("sh").splitlines())
    result = eld_train(*training)
    assert result.status == 0
    assert "the model broken" in result.err
    own, builtin = json.loads(eld(*comparing, "--json").out)
    assert own["regime"] == builtin["regime"] == "too-noisy"

    (tmp_path / "planted.py").write_text("raise SystemExit('it ran')")
    description = tmp_path / "runs/neighbours/scorer.json"
    description.write_text(
        json.dumps(json.loads(description.read_text()) | {"model": "planted:Config"})
    )
    assert eld(*comparing).refused("no model 'planted:Config'")
    assert "planted" not in sys.modules
