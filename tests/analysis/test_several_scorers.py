import dataclasses
import json

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from scipy import stats

from eld_jax import compare, score, score_to_table
from eld_jax.measures.scorers.storage import write_scorer
from tests.helpers import random_scorer, textures, write_folder


def test_each_image_is_decoded_once_and_the_scorers_agreement_is_given(
    eld, scorer, scorer_folder, tmp_path, monkeypatch
):
    other = random_scorer(channels=3, size=8, seed=1)
    other = dataclasses.replace(other, reference=score(textures(200, channels=3), other))
    write_scorer(other, tmp_path / "other")
    sets = [
        write_folder(tmp_path / str(i), textures(9, channels=3, seed=i) // i) for i in (1, 2, 3, 5)
    ]
    alone = [compare(sets, scorer=each) for each in (scorer, other)]

    opened, open_image, spng = [], Image.open, imagecodecs.spng_decode
    monkeypatch.setattr(Image, "open", lambda *a, **k: opened.append(1) or open_image(*a, **k))
    monkeypatch.setattr(imagecodecs, "spng_decode", lambda data: opened.append(1) or spng(data))
    flags = "--scorer", scorer_folder, "--scorer", tmp_path / "other"
    rows = json.loads(eld("compare", *sets, *flags, "--json").out)
    assert len(opened) == 36

    pelds = [[row.peld for row in each] for each in alone]
    assert [row["peld"] for row in rows] == pytest.approx(np.transpose(pelds).ravel().tolist())
    expected = {"spearman": stats.spearmanr(*pelds)[0], "kendall": stats.kendalltau(*pelds)[0]}
    assert rows[0]["agreement"] == {str(tmp_path / "other"): pytest.approx(expected)}
    by_image = stats.spearmanr(score(sets[0], scorer), score(sets[0], other))[0]
    assert rows[1]["image_agreement"][str(scorer_folder)]["spearman"] == pytest.approx(by_image)
    assert f"{expected['kendall']:.3f}" in eld("compare", *sets, *flags).out

    score_to_table(sets[0], tmp_path / "table", scorer)
    assert eld("compare", tmp_path / "table", *flags).refused("several scorers need images")
