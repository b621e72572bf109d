import dataclasses
from types import SimpleNamespace

import pytest

from eld_jax import score_to_table
from tests.helpers import start_python, textures, write_shards
from tests.pipeline.jobs import SLOW_ELD, rows


@pytest.fixture(scope="session")
def job(scorer, scorer_folder, tmp_path_factory):
    root = tmp_path_factory.mktemp("job")
    source = write_shards(root / "shards", textures(400), 7)
    small = dataclasses.replace(scorer, batch_size=4)
    score_to_table(source, root / "table", small)

    def start(output, *flags):
        options = ("--scorer", scorer_folder, "--batch-size", 4, *flags)
        return start_python("-c", SLOW_ELD, "score", source, "-o", output, *options)

    return SimpleNamespace(source=source, scorer=small, start=start, rows=rows(root / "table"))
