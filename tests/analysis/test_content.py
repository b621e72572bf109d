import json
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

import eld_jax
from eld_jax import InputError, compare, content_metrics, extract_features, score_to_table
from eld_jax.analysis import content, sets
from eld_jax.decode import batches
from eld_jax.measures.compiled import Compiled
from experiments.stand_ins import write_random_dinov2
from tests.helpers import encode, scenes, write_files, write_folder, write_shards

REAL, OWN = scenes(60, 96), scenes(24, 96, seed=1)
KEYS = "fd kd precision recall density coverage vendi authenticity memorised".split()  # noqa: SIM905


def figures(seen):
    return [getattr(seen, key) for key in ("n", "n_reference", *KEYS)]


@pytest.fixture
def folders(tmp_path):
    return write_folder(tmp_path / "own", OWN), write_folder(tmp_path / "real", REAL)


def test_the_command_gives_the_metrics_of_the_features(eld, folders, encoder, scorer_folder):
    options = "--reference", folders[1], "--encoder", encoder, "--scorer", scorer_folder
    (row,) = json.loads(eld("compare", folders[0], *options, "--json").out)
    x, y = (extract_features(each, encoder=encoder) for each in (OWN, REAL))
    expected = content_metrics(x, reference=y)._replace(memorised=0)
    seen = row["content"]
    assert [seen[key] for key in KEYS] == pytest.approx(np.array(expected), rel=1e-4, abs=1e-5)
    assert (seen["encoder"], seen["n"], seen["n_reference"]) == ("tiny", 24, 60)
    assert [(seen[k]["n"], seen[k]["n_reference"]) for k in ("real", "at_split")] == [(24, 36)] * 2
    assert "real images" in eld("compare", folders[0], *options).out
    (plain,) = json.loads(eld("compare", folders[0], *options[:2], *options[4:], "--json").out)
    assert plain == row | {"content": None}


def test_real_images_are_split_apart_and_at_the_size_of_the_set(encoder, scorer):
    candidates = {"same": scenes(200, 32, seed=1), "dark": scenes(30, 32, seed=2) // 3}
    same, dark = compare(candidates, reference=scenes(120, 32), encoder=encoder, scorer=scorer)
    real, at_split = same.content.real, same.content.at_split
    assert (real.n, real.n_reference, real.memorised) == (60, 60, 0)
    assert real.fd / 2 < at_split.fd < 2 * real.fd
    assert real.authenticity > 0.3  # It would be 0 if the halves overlapped.
    assert (dark.content.real.n, dark.content.real.n_reference) == (30, 90)
    assert dark.content.at_split.fd > 5 * dark.content.real.fd


@pytest.mark.parametrize("repeats", [1, 6])
def test_a_copy_of_the_reference_is_memorised_at_the_split_too(encoder, scorer, repeats):
    """It has the reference's ids. A repeated real image is on both sides of the split."""
    real = REAL[np.arange(60) // repeats]
    seen = compare(real, reference=real, encoder=encoder, scorer=scorer)[0].content
    assert (seen.memorised, seen.real.memorised) == (1, repeats > 1)
    assert seen.at_split.memorised == 1 if repeats > 1 else 0.3 < seen.at_split.memorised < 0.7


def test_a_moved_reference(folders, encoder, scorer, tmp_path):
    score_to_table(folders[1], tmp_path / "table", scorer)
    moved = folders[1].rename(tmp_path / "moved")
    how = {"reference": tmp_path / "table", "encoder": encoder, "scorer": scorer}
    with pytest.raises(InputError, match="--reference-source-root"):
        compare(OWN, **how)
    assert compare(OWN, reference_source_root=moved, **how)[0].content.n_reference == 60


def test_memorised_images_are_counted_and_shown(folders, encoder, scorer, tmp_path):
    pictures = [*map(Image.fromarray, REAL)]
    copies = [pictures[3], pictures[4].resize((70, 70)), pictures[5].crop((2, 5, 92, 93))]
    write_files(folders[0], [(f"copy-{i}.png", encode(each)) for i, each in enumerate(copies)])
    # Few enough that random weights leave the crop's original among its likes.
    for path in sorted(folders[1].iterdir())[6:]:
        path.unlink()
    rows = compare(folders[0], reference=folders[1], encoder=encoder, scorer=scorer)
    assert rows[0].content.memorised == 3 / 27
    assert "3 (11%) are copies of real images" in rows[0].reasons
    assert rows[0].content.real is None
    assert len(pickle.dumps(rows)) < 27 * 64 * 64
    eld_jax.write_report(rows, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert all(f'title="000{i + 3}.png, above copy-{i}.png"' in page for i in range(3))
    assert page.count("<figcaption>copy<") == 3


def test_the_report_shows_the_real_images_that_are_not_covered(encoder, scorer, tmp_path):
    real = write_folder(tmp_path / "real", REAL[:40])
    write_folder(real / "dark", REAL[40:52] // 4)
    rows = compare(scenes(100, 96, seed=1), reference=real, encoder=encoder, scorer=scorer)
    eld_jax.write_report(rows, tmp_path / "page.html")
    gallery = (tmp_path / "page.html").read_text().split("covers least")[1].split("</div>")[0]
    assert gallery.count('title="dark/') == 12


def test_tables_need_neither_their_images_nor_the_encoder(folders, encoder, scorer, tmp_path):
    own_encoder = shutil.copytree(encoder, tmp_path / "tiny")
    (expected,) = compare(folders[0], reference=folders[1], encoder=own_encoder, scorer=scorer)
    tables = [each.with_suffix(".scores") for each in folders]
    score_to_table(folders[0], tables[0], scorer)
    score_to_table(folders[1], tables[1], scorer, encoder=own_encoder)
    for candidate in (folders[0], tables[0]):
        (row,) = compare(candidate, reference=tables[1], content=True, scorer=scorer)
        assert figures(row.content.real) == pytest.approx(figures(expected.content.real), rel=1e-4)
        assert figures(row.content) == pytest.approx(figures(expected.content), rel=1e-4)

    write_random_dinov2(own_encoder, seed=1)
    with pytest.raises(InputError, match="no longer the encoder"):
        compare(tables[0], reference=tables[1], content=True)
    score_to_table(folders[0], tables[0], scorer, encoder=encoder)
    for each in (*folders, own_encoder):
        shutil.rmtree(each)
    (row,) = compare(tables[0], reference=tables[1], content=True)
    assert figures(row.content) == pytest.approx(figures(expected.content), rel=1e-4)
    with pytest.raises(InputError, match="has no embeddings by other"):
        compare(tables[0], reference=tables[1], encoder=write_random_dinov2(tmp_path / "other", 2))


def test_a_reference_of_embeddings(encoder, scorer, tmp_path):
    np.save(file := tmp_path / "real.npy", real := extract_features(REAL, encoder=encoder))
    images = np.concatenate([OWN, REAL[:6]])
    (row,) = compare(images, reference=file, encoder=encoder, scorer=scorer)
    expected = content_metrics(extract_features(images, encoder=encoder), reference=real)
    assert figures(row.content)[2:] == pytest.approx(np.array(expected), rel=1e-4)
    assert (row.content.memorised, row.n_reference) == (pytest.approx(0.2), len(scorer.reference))
    eld_jax.write_report([row], tmp_path / "page.html")


def test_subsets_of_any_size(encoder, scorer, tmp_path):
    write_folder(tmp_path / "own/many", OWN), write_folder(tmp_path / "own/one", REAL[:1])
    how = {"reference": REAL, "encoder": encoder}
    many, _, one, _ = compare(tmp_path / "own", by="label", scorer=[scorer, scorer], **how)
    assert many.content.fd == pytest.approx(compare(OWN, scorer=scorer, **how)[0].content.fd)
    assert (np.isnan(one.content.fd), one.content.memorised, one.content.real) == (True, 1, None)


def test_a_large_set_is_sampled_and_its_copies_are_still_found(
    folders, encoder, scorer, monkeypatch
):
    for module in (content, sets):
        monkeypatch.setattr(module, "MOST_EMBEDDED", 20)
    embedded, start = [], Compiled.start
    monkeypatch.setattr(
        Compiled, "start", lambda c, x: embedded.append(len(x) * (x.shape[1] == 224)) or start(c, x)
    )
    shards = write_shards(folders[0].with_name("shards"), REAL[:30], 2)
    (row,) = compare(shards, reference=folders[1], encoder=encoder, scorer=scorer)
    assert sum(embedded) == 40
    assert (row.n, row.content.n, row.content.n_reference, row.content.memorised) == (30, 20, 20, 1)
    assert sum("uniform sample of 20" in text for text in row.notices) == 2


def test_each_image_is_decoded_once(folders, encoder, scorer, monkeypatch):
    decoded, decode = [], batches.plain_png
    monkeypatch.setattr(batches, "plain_png", lambda data: decoded.append(1) or decode(data))
    compare(folders[0], reference=folders[1], encoder=encoder, scorer=scorer)
    assert len(decoded) == len(OWN) + len(REAL)


def test_what_would_stop_it_is_said_before_any_work(eld, folders, encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(sets, "score_source", None)
    (own, real), scores = folders, tmp_path / "scores.csv"
    scores.write_text("energy\n1\n2\n")
    np.save(tmp_path / "wide.npy", np.random.default_rng(0).normal(size=(20, 33)))
    few = write_folder(tmp_path / "few", REAL[:5])
    assert eld("compare", own, "--content").refused("--reference")
    for candidate, reference, cause in (
        (own, scores, "plain scores"),
        (scores, real, "plain scores"),
        (own, few, "at least 6"),
        (own, tmp_path / "wide.npy", "33 features"),
    ):
        arguments = candidate, "--reference", reference, "--encoder", encoder
        assert eld("compare", *arguments).refused(cause)
    assert eld("compare", own, "--reference", real, "--content").refused("could not be fetched")


def test_eld_features_takes_any_encoder(eld, folders, encoder):
    arguments = "features", folders[0], "--reference", folders[1], "--encoder", encoder
    (row,) = json.loads(eld(*arguments, "--json").out)
    x, y = (extract_features(each, encoder=encoder) for each in (OWN, REAL))
    assert row["fid"] == pytest.approx(eld_jax.feature_diagnostics(x, reference=y)[0].fid, 1e-3)
    assert row["classes"] is None
    assert eld(*arguments, "--resnet", encoder).refused("not both")
