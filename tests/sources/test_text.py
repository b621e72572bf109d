import gzip
import json

import numpy as np
import pytest

from eld_jax import InputError
from eld_jax.decode.alphabet import to_text
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.sources.formats import text
from eld_jax.sources.images import open_images
from tests.helpers import textures


def passages(path, length=8):
    source = text.cut_for(open_images(f"text:{path}"), Preprocessing(1, length, is_text=True))
    return [to_text(sample.content) for sample in source.samples()]


@pytest.mark.parametrize("chunk", [1, 3, 1000])
def test_text_as_people_save_it_gives_text8s_passages(chunk, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_CHARACTERS_PER_READ", chunk)
    typed = "\ufeff  The CAFÉ,\r\n\r\nat 42—Straße… is shut."
    (tmp_path / "a.txt").write_text(typed, "utf-8")
    (tmp_path / "a.TXT.GZ").write_bytes(gzip.compress(typed.encode()))
    expected = ["the cafe", " at four", " two str", "asse is "]
    assert passages(tmp_path / "a.txt") == passages(tmp_path / "a.TXT.GZ") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"tiny", "shorter than one passage of 8"),
        ("это не латиница, a little is".encode(), "not in Latin letters"),
        ("some wide text".encode("utf-16-le"), "not UTF-8"),
        ("an older café".encode("latin-1"), "not UTF-8"),
    ],
)
def test_other_files_are_refused(content, message, tmp_path):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        passages(tmp_path / "a.txt")


@pytest.mark.usefixtures("quick_finish")
def test_a_model_of_text_trains_scores_selects_and_samples(
    eld, eld_train, tmp_path, rng, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    words = ["cat ", "sat ", "mat ", "hat ", "rat ", "bat "]
    for name in ("real", "more"):
        (tmp_path / name).write_text("".join(rng.choice(words, 2000)))
    (tmp_path / "shuffled").write_text("".join(rng.permutation(list("".join(words) * 50))))
    settings = [
        "model.widths=8",
        "model.blocks=1",
        "model.heads=2",
        "model.budget=8",
        "optimiser=adam",
    ]
    flags = "--steps", 60, "--size", 16, "--batch-size", 8, *(f"--set={each}" for each in settings)
    assert eld_train("text:real", "-o", "run", "--model", "bfn-discrete", *flags).status == 0
    assert "at " in (tmp_path / "run/report.html").read_text()

    assert eld("score", "text:more", "-o", "table", "--scorer", "run").status == 0
    result = eld(
        "compare", "table", "text:shuffled", "--scorer", "run", "--json", "--report", "r.html"
    )
    more, shuffled = json.loads(result.out)
    assert more["n"] == 500
    assert more["peld"] < 0.1 < shuffled["peld"]
    assert (
        eld("select", "table", "-n", 3, "-o", "m.csv", "--export", "out", "--scorer", "run").status
        == 0
    )
    as_parquet = "--export", "rows", "--export-format", "parquet", "--scorer", "run"
    assert eld("select", "table", "-n", 3, "-o", "m.csv", *as_parquet).refused("is text")
    assert all(
        path.read_text() in (tmp_path / "more").read_text()
        for path in (tmp_path / "out").glob("*.txt")
    )
    assert [len(line) for line in eld("sample", "run", "-n", 3, "--steps", 5).out.splitlines()] == [
        16
    ] * 3

    np.save("images.npy", textures(3))
    assert eld("compare", "images.npy", "--scorer", "run").refused("reads text")
    assert eld("compare", "text:more").refused("trained on text")
    assert eld_train("text:real", "-o", "other", "--model", "flow").refused("bfn-discrete")
