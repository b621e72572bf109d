from types import SimpleNamespace

import numpy as np
import pytest

from tests.helpers import textures
from train_scorer.presets import make_config
from train_scorer.run import train


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """An unbroken run, with its data, config and flags. Eight devices do not divide its batch."""
    root = tmp_path_factory.mktemp("tiny")
    data = root / "images.npy"
    np.save(data, textures(60, size=8))
    settings = {"steps": 40, "batch_size": 12, "height": 8, "width": 8, "crop": 4}
    settings["model.widths"] = "4"
    config = make_config(**settings)
    flags = [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]
    scorer = train(data, root / "run", config)
    return SimpleNamespace(data=data, config=config, flags=flags, run=root / "run", scorer=scorer)
