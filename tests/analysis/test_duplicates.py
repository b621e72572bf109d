import csv
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

import eld_jax
from eld_jax import compare, find_duplicates, score_to_table
from eld_jax.table import clusters, scored_set
from experiments.copies.pictures import COPIES, CROPS, SIMPLE, on_a_card
from tests.helpers import encode, run_python, scenes, tar_bytes, write_files, write_folder

SCENES = scenes(30)
PICTURES = [*map(Image.fromarray, SCENES)]


def ids(found):
    return [[(member.id, member.copy) for member in cluster] for cluster in found.clusters]


def share_found(pictures, change, **options):
    rng = np.random.default_rng(0)
    found = find_duplicates([*pictures, *(change(each, rng) for each in pictures)], **options)
    rows = [sorted(int(member.id) for member in cluster) for cluster in found.clusters]
    assert all(last - first == len(pictures) for first, last in rows)
    return len(rows) / len(pictures)


@pytest.fixture
def folder(tmp_path):
    """Three clusters."""
    first, second = PICTURES[:2]
    copies = {
        "a-small.png": encode(first.resize((80, 80))),
        "b-gray.png": encode(ImageOps.grayscale(first)),
        "c-same.png": encode(first),
        "-mirror.png": encode(ImageOps.mirror(second).resize((100, 100))),
        "=poor.jpg": encode(PICTURES[-1], "JPEG", quality=30),
        "good.jpg": encode(PICTURES[-1], "JPEG", quality=90),
    }
    return write_files(write_folder(tmp_path / "set", SCENES[:20]), copies.items())


LISTED = [
    [
        ("0000.png", "best"),
        ("c-same.png", "exact"),
        ("b-gray.png", "near"),
        ("a-small.png", "near"),
    ],
    [("0001.png", "best"), ("-mirror.png", "near")],
    [("good.jpg", "best"), ("=poor.jpg", "near")],
]


@pytest.mark.parametrize("kind", COPIES)
def test_each_kind_of_copy_is_found(kind):
    assert share_found(PICTURES, COPIES[kind]) == 1


def test_the_recall_on_photographs(shared):
    paths = sorted((shared / "real/imagenet-val-originals").iterdir())
    photographs = [Image.open(path).convert("RGB") for path in paths]
    *single, combined = (share_found(photographs, change) for change in COPIES.values())
    assert min(single) >= 0.98
    assert combined >= 0.95


@pytest.mark.parametrize(
    "name",
    [
        "real/imagenet-val-rgb64.npz",
        "generated/stylegan2-faces",
        "generated/procedural.zip",
        "small/t10k-images-idx3-ubyte.gz",
    ],
)
def test_distinct_public_images_stay_apart(shared, name):
    found = find_duplicates(shared / name)
    assert found.duplicates + found.near_duplicates <= (4 if "t10k" in name else 0)


@pytest.mark.parametrize("kind", SIMPLE)
def test_simple_pictures_stay_apart(kind, rng):
    assert find_duplicates([SIMPLE[kind](rng) for _ in range(200)]).clusters == []


@pytest.mark.parametrize("content", [False, True])
def test_colour_tells_simple_pictures_apart_and_not_their_size(content, encoder):
    def ring(colour, side=128):
        is_inside = np.abs(np.hypot(*(np.indices((128, 128)) - [[[50]], [[70]]])) - 22) < 5
        return Image.fromarray(np.uint8(is_inside[..., None] * [[colour]])).resize((side, side))

    flat = [Image.new("RGB", (64, 64), colour) for colour in ((255, 0, 0), (76, 76, 76), "red")]
    rings = ring((255, 0, 0)), ring((0, 130, 0)), ring((255, 0, 0), 192)
    found = find_duplicates([*rings, *flat], encoder=encoder if content else None)
    assert ids(found) == [[("2", "best"), ("0", "near")], [("3", "best"), ("5", "exact")]]


@pytest.mark.parametrize("kind", CROPS)
def test_crops_need_the_encoder(kind, encoder):
    assert share_found(PICTURES, CROPS[kind]) < 0.2
    # Random weights cannot tell which images are alike, so there are few enough to check them all.
    assert all(
        share_found(PICTURES[i : i + 2], CROPS[kind], encoder=encoder) == 1 for i in (0, 2, 4)
    )
    assert find_duplicates(SCENES, encoder=encoder).clusters == []


def test_the_command_lists_the_best_first(eld, folder, tmp_path):
    outputs = "-o", tmp_path / "list.csv", "--report", tmp_path / "page.html"
    result = json.loads(eld("duplicates", folder, "--json", *outputs).out)
    counts = [result[key] for key in ("n", "duplicates", "near_duplicates", "n_clusters", "leaked")]
    assert counts == [26, 1, 4, 3, None]
    assert [[(m["id"], m["copy"]) for m in cluster] for cluster in result["clusters"]] == LISTED
    with open(tmp_path / "list.csv") as stream:
        rows = [(row["cluster"], row["id"]) for row in csv.DictReader(stream)]
    assert rows[4:] == [
        ("2", "0001.png"),
        ("2", "'-mirror.png"),
        ("3", "good.jpg"),
        ("3", "'=poor.jpg"),
    ]
    assert (tmp_path / "page.html").read_text().count("<img") == 8
    assert "Exact copies: 1. Near copies: 4." in eld("duplicates", folder, *outputs).out


def test_a_table_gives_the_same_without_its_images(folder, tmp_path, scorer):
    score_to_table(folder, table := tmp_path / "table", scorer)
    (of_images,) = compare(folder, scorer=scorer)
    shutil.rmtree(folder)
    found = find_duplicates(table)
    assert ids(found) == LISTED
    for row in (of_images, *compare(table)):
        assert (row.duplicates, row.near_duplicates) == (1, 4)
        assert "4 (15%) are near copies of others" in row.reasons
    eld_jax.write_report(pickle.loads(pickle.dumps(found)), tmp_path / "page.html")
    assert "good.jpg" in (tmp_path / "page.html").read_text()


def test_the_report_of_a_comparison_shows_them(folder, tmp_path, scorer):
    eld_jax.write_report(compare(folder, scorer=scorer), tmp_path / "page.html")
    assert 'title="good.jpg, above =poor.jpg"' in (tmp_path / "page.html").read_text()


def test_across_sources_and_against_a_test_set(folder, tmp_path):
    members = [("x.jpg", encode(PICTURES[5], "JPEG")), ("y.png", encode(PICTURES[25]))]
    (other := tmp_path / "other.tar").write_bytes(tar_bytes(members))
    test = write_folder(tmp_path / "test/set", SCENES[[1, 25, 26, 26]])
    found = find_duplicates([folder, other], against=test)
    assert (found.n, found.duplicates, found.near_duplicates) == (28, 1, 5)
    assert (found.leaked, found.found, found.n_against) == (3, 2, 4)
    rows = found.table().to_pylist()
    assert [row["id"] for row in rows if row["is_leaked"]] == [
        "0001.png",
        "-mirror.png",
        "other.tar:y.png",
    ]
    assert [row["source"] for row in rows if row["copy"] == "against"] == ["set (against)"] * 2


def test_a_file_is_never_a_copy_of_itself(tmp_path, scorer):
    write_folder(tmp_path / "all/a", SCENES[:4]), write_folder(tmp_path / "all/b", SCENES[3:6])
    score_to_table(tmp_path / "all/b", tmp_path / "table", scorer)
    found = find_duplicates([tmp_path / "all", tmp_path / "all/a", tmp_path / "table"])
    assert (found.n, ids(found)) == (7, [[("a/0003.png", "best"), ("b/0000.png", "exact")]])


def test_a_link_is_never_better_than_its_target(tmp_path):
    (target,) = write_folder(tmp_path / "real", SCENES[:1]).iterdir()
    (farm := tmp_path / "farm").mkdir()
    (farm / "0.png").symlink_to(target)
    (tmp_path / "other").mkdir(), (tmp_path / "other/same").symlink_to(target.parent)
    found = find_duplicates([farm, target.parent, tmp_path / "other"])
    assert [(m.source, m.copy) for m in found.clusters[0]] == [("real", "best"), ("farm", "exact")]


def test_tables_of_different_scorers_show_their_exact_copies(tmp_path, scorer, rng):
    plain = [np.asarray(SIMPLE["Gradients"](rng)) for _ in range(3)]
    for name, own in (("a", scorer), ("b", "fast")):
        score_to_table(write_folder(tmp_path / name, plain), tmp_path / f"{name}.scores", own)
    assert find_duplicates(tmp_path / "a.scores", against=tmp_path / "b.scores").leaked == 3


def test_pictures_on_one_card_stay_apart():
    assert (
        find_duplicates([on_a_card(Image.fromarray(each)) for each in scenes(200, 64)]).clusters
        == []
    )


def test_select_agrees_that_a_gray_copy_is_not_exact(scorer):
    pool = [*(own := [p.resize((16, 16)) for p in PICTURES]), ImageOps.grayscale(own[0]), own[1]]
    assert eld_jax.select_images(pool, 5, scorer=scorer).duplicates == 1
    assert compare(pool, scorer=scorer)[0].duplicates == 1


def test_a_table_of_format_1_gains_its_hashes(tmp_path):
    stored = shutil.copytree(Path(__file__).parents[1] / "formats/1", tmp_path / "stored")
    table, root, images = stored / "table", {"source_root": str(stored)}, stored / "images.npy"
    assert compare(table, scorer=stored / "scorer")[0].near_duplicates is None
    assert find_duplicates(table, **root).duplicates == 1
    stamp = int(pq.read_table(table)["stamp"][0].as_py())
    os.utime(images, ns=(stamp, stamp))
    assert score_to_table(images, table, stored / "scorer", **root).scored == 0
    score_to_table(images, tmp_path / "new", stored / "scorer")
    names = ["id", "perceptual_hash", "edge_signs", "colour_levels"]
    assert pq.read_table(table).select(names) == pq.read_table(tmp_path / "new").select(names)


def test_a_large_table_keeps_its_clusters_while_they_are_right(
    folder, tmp_path, scorer, monkeypatch
):
    monkeypatch.setattr(clusters, "KEPT_FROM", 10)
    score_to_table(folder, table := tmp_path / "table", scorer)
    with monkeypatch.context() as patch:
        patch.setattr(scored_set, "cluster", None)
        assert ids(find_duplicates(table)) == LISTED
        assert [row.near_duplicates for row in compare(table, by="format")] == [1, 3]
    stale = (table / "_clusters.safetensors").read_bytes()
    (folder / "0000.png").unlink()
    score_to_table(folder, table, scorer)
    for content in (stale, stale[:20]):
        (table / "_clusters.safetensors").write_bytes(content)
        assert ids(find_duplicates(table))[0][0] == ("c-same.png", "best")


def test_it_needs_no_jax(folder):
    program = (
        "import sys, eld_jax; eld_jax.find_duplicates(sys.argv[1]); print('jax' in sys.modules)"
    )
    assert run_python("-c", program, folder) == "False\n"


def test_one_image_and_an_unreadable_one(eld, tmp_path):
    folder = write_folder(tmp_path / "set", SCENES[:1])
    assert eld("duplicates", folder, "-o", tmp_path / "x.parquet").status == 0
    assert pq.read_table(tmp_path / "x.parquet").num_rows == 0
    (folder / "cut.png").write_bytes(encode(SCENES[1])[:300])
    status, out, err = eld("duplicates", folder, "--json")
    assert (status, json.loads(out)["skipped"], "cut.png" in err) == (1, 1, True)


def test_refusals(eld, folder, tmp_path):
    write_files(tmp_path, [("scores.csv", "energy\n1\n2\n"), ("own.csv", "a,b\n1,2\n")])
    assert eld("duplicates", tmp_path / "scores.csv").refused("plain scores")
    assert eld("duplicates", folder, "--against", tmp_path / "absent").refused("absent")
    assert eld("duplicates", folder, "-o", tmp_path / "own.csv").refused("choose another output")
    score_to_table(folder, table := tmp_path / "table")
    assert eld("duplicates", table, "-o", table / "x.parquet").refused("inside the score table")
    assert (tmp_path / "own.csv").read_text() == "a,b\n1,2\n"
