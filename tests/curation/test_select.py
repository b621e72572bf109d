import csv
import json
import os
import shutil
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

import eld_jax
from eld_jax import InputError, export_selection, score_to_table, select_images
from eld_jax.sources.formats import tar_files
from tests.helpers import (
    encode,
    tar_bytes,
    textures,
    webdataset,
    write_folder,
    write_shards,
)

AWKWARD = ["<script>alert(1)</script>.png", "=1+1.png", "[bold]x.png"]


@pytest.fixture
def select(eld, scorer_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: eld("select", *arguments, "--scorer", scorer_folder)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def rows_of(path):
    with open(path, newline="") as stream:
        return list(csv.DictReader(stream))


def test_copies_count_once_and_blank_frames_never(scorer, rng):
    images = textures(60)
    blanks = np.uint8(
        np.arange(20, 220, 10)[:, None, None, None] + rng.integers(2, size=(20, 16, 16, 1))
    )
    pools = {"a": np.concatenate([images, blanks]), "b": np.concatenate([images] * 3)}
    selection = select_images(pools, 60, scorer=scorer)
    assert (selection.duplicates, selection.blanks, selection.pool_size) == (180, 20, 260)
    np.testing.assert_allclose(
        np.sort(selection.manifest()["energy"]), np.sort(scorer(images)), rtol=1e-5
    )
    assert 5 < selection.per_source["a"] < 25  # It has one copy in four.
    with pytest.raises(InputError, match="has 60, besides 180 exact copies and 20 blank"):
        select_images(pools, 61, scorer=scorer)
    assert select_images(pools, 80, scorer=scorer, keep_blanks=True).blanks == 0


def test_plain_scores_show_no_blanks_however_low_and_keep_their_names(eld, tmp_path, rng):
    np.save(tmp_path / "real.npy", rng.normal(size=500))
    energies = [*rng.normal(1, 0.5, 50), *[-9] * 50]
    lines = [f"{energy};img {row}.png" for row, energy in enumerate(energies)]
    (tmp_path / "s.csv").write_text("\n".join(["Scores", "", "Energy;Path", *lines]))
    arguments = (
        tmp_path / "s.csv",
        "-n",
        20,
        "-o",
        tmp_path / "m.csv",
        "--reference",
        tmp_path / "real.npy",
    )
    assert json.loads(eld("select", *arguments, "--json").out)["blanks"] == 0
    for row in rows_of(tmp_path / "m.csv"):
        assert float(row["energy"]) == energies[int(row["id"][4:-4])]
    assert eld("select", *arguments, "--export", tmp_path / "out").refused("no images")
    assert not (tmp_path / "out").exists()


def test_the_command_reports_what_its_manifest_gives(select, scorer, tmp_path):
    images = textures(120)
    energies = scorer(images)
    write_shards(tmp_path / "smooth", images[np.argsort(energies)[:90]], 2)
    np.save(tmp_path / "rough.npy", images[np.argsort(energies)[90:]])
    result = json.loads(select("smooth", "rough.npy", "-n", 40, "-o", "m.parquet", "--json").out)
    manifest = pq.read_table(tmp_path / "m.parquet").to_pydict()
    assert list(manifest) == ["source", "id", "energy", "percentile"]
    assert Counter(manifest["source"]) == result["per_source"]
    ranks = eld_jax.percentile_ranks(manifest["energy"], reference=scorer.reference)
    np.testing.assert_allclose(manifest["percentile"], 100 * ranks, atol=1e-4)
    for key, values in [("peld_before", energies), ("peld_after", manifest["energy"])]:
        assert result[key] == pytest.approx(
            float(eld_jax.peld(values, reference=scorer.reference)), abs=1e-6
        )
    halves = np.append(np.sort(energies)[:90], np.repeat(np.sort(energies)[90:], 3))
    expected = eld_jax.peld(halves, reference=scorer.reference)
    assert result["peld_uniform"] == pytest.approx(float(expected), abs=1e-5)
    assert result["peld_after"] < result["peld_after_fresh"] < result["peld_uniform"]


def test_caps_quotas_and_splitting(select, tmp_path):
    write_shards(tmp_path / "pool", textures(120), 2)

    def run(*options):
        return select("pool", "-n", 40, "-o", "m.csv", "--by", "shard", *options)

    result = json.loads(run("--cap", "pool/000.tar=25%", "--quota", "equal", "--json").out)
    assert result["per_source"] == {"pool/000.tar": 10, "pool/001.tar": 30}
    assert sorted(result["per_label"].values()) == [13, 13, 14]
    labels = Counter(str(int(row["id"][-8:-4]) % 3) for row in rows_of(tmp_path / "m.csv"))
    assert labels == result["per_label"]
    assert (
        json.loads(run("--quota", "2=1", "--method", "uniform", "--json").out)["per_label"]["2"]
        == 1
    )
    assert run("--cap", 19).refused("caps leave 38")
    assert run("--cap", "other=5").refused("no source 'other'", "pool/000.tar")
    assert run("--cap", "many").refused("count or a share")
    assert run("--quota", "0=41").refused("quota of '0'")
    assert run("--quota", "10").refused("allow 30")


def test_outputs_are_checked_before_any_work_and_left_alone(select, tmp_path):
    write_folder(tmp_path / "pool", textures(5))
    (tmp_path / "notes.csv").write_text("mine,1\n")
    (tmp_path / "page.html").write_text("mine")
    before = contents(tmp_path)
    assert select("pool", "-n", 6, "-o", "m.csv").refused("cannot pick 6 images from a pool of 5")
    assert select("pool", "-n", 2, "-o", "notes.csv").refused("not a manifest")
    assert select("pool", "-n", 2, "-o", "m.txt").refused(".parquet or .csv")
    assert select("pool", "-n", 2, "-o", "m.csv", "--export", "pool").refused("not an empty folder")
    assert select("pool", "-n", 2, "-o", "m.csv", "--report", "page.html").refused("not a report")
    assert contents(tmp_path) == before
    assert select("pool", "-n", 2, "-o", "m.csv", "--export", "out").status == 0
    assert select("pool", "-n", 3, "-o", "m.csv", "--export", "out").refused("not an empty folder")
    assert select("pool", "-n", 3, "-o", "m.csv").status == 0


def test_an_export_reads_each_shard_once_and_follows_moved_data(scorer, tmp_path, monkeypatch):
    write_shards(tmp_path / "old", textures(30), 3)
    score_to_table(tmp_path / "old", table := tmp_path / "table", scorer)
    shutil.copytree(tmp_path / "old", new := tmp_path / "new", copy_function=shutil.copy)
    shutil.rmtree(tmp_path / "old")
    with pytest.raises(InputError, match="--source-root"):
        export_selection(select_images(table, 30, scorer=scorer), tmp_path / "out")

    selection = select_images(table, 30, scorer=scorer, by="label", source_root=new)
    reads, headers = [], tar_files.headers
    monkeypatch.setattr(
        tar_files, "headers", lambda s, *a: reads.append(os.path.basename(s.name)) or headers(s, *a)
    )
    export_selection(selection, tmp_path / "out")
    assert reads == ["000.tar", "001.tar", "002.tar"]

    (new / "002.tar").write_bytes(webdataset(textures(10, seed=5)))
    with pytest.raises(InputError, match=r"002\.tar:0000\.png has changed"):
        export_selection(selection, tmp_path / "changed")
    assert not (tmp_path / "changed").exists()
    with pytest.raises(InputError, match="--source-root"):
        score_to_table(new, table, scorer)
    assert score_to_table(new, table, scorer, source_root=str(new)).failure is None


def test_names_stay_text_and_inside_the_destination(select, tmp_path):
    images = iter(textures(8))
    for name in AWKWARD:
        (path := tmp_path / "=[red]pool" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(next(images)))
    members = [("../../up.png", encode(next(images))), ("/abs.png", encode(next(images)))]
    members += [("/abs.mask.png", encode(textures(1, seed=9)[0]))]
    for key, label in enumerate(["../../escape", "/etc", "x" * 400]):
        members += [(f"{key}.png", encode(next(images))), (f"{key}.cls", label.encode())]
    (tmp_path / "hostile.tar").write_bytes(tar_bytes(members))
    before = set(contents(tmp_path))
    result = select(
        "=[red]pool", "hostile.tar", "-n", 8, "-o", "m.csv", "--export", "deep/down/out"
    )
    assert "=[red]pool " in result.out
    assert all(
        name.startswith("deep/down/out/") for name in set(contents(tmp_path)) - before - {"m.csv"}
    )
    assert len(list((tmp_path / "deep/down/out").rglob("*.png"))) == 8
    assert not any(name.startswith(".") for name in os.listdir(tmp_path / "deep/down/out"))
    rows = rows_of(tmp_path / "m.csv")
    assert [row["id"] for row in rows[:3]] == [AWKWARD[0], "'=1+1.png", AWKWARD[2]]
    assert rows[0]["source"] == "'=[red]pool"


def test_mix_command(eld, tmp_path, rng):
    for name, mean, size in [("real", 0, 500), ("low", -1.5, 300), ("middle", 0, 40)]:
        np.save(
            tmp_path / f"{name}.npy",
            np.minimum(rng.normal(mean, 1, size), 9 if name == "real" else 0.5),
        )
    arguments = tmp_path / "low.npy", tmp_path / "middle.npy", "--reference", tmp_path / "real.npy"
    free, bound = (json.loads(eld("mix", *arguments, *n, "--json").out) for n in ([], ["-n", 100]))
    assert free["weights"]["middle.npy"] > 0.8
    assert free["peld"] < bound["peld"] <= bound["peld_uniform"] + 1e-5
    assert bound["counts"] == {"low.npy": 60, "middle.npy": 40}
    assert free["uncovered"][-1][1] == 100
    assert "No source covers the percentiles" in eld("mix", *arguments).out
    assert eld("mix", *arguments, "-n", 341).refused("pool of 340")


def test_fid_selection_and_feature_metrics_from_files(eld, tmp_path, rng, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, mean in [("real", 0), ("near", 0), ("far", 4)]:
        np.save(f"{name}.npy", rng.normal(size=100))
        np.save(f"{name}-features.npy", rng.normal(mean, 1, (100, 5)))
    arguments = (
        "near.npy",
        "far.npy",
        "--reference",
        "real.npy",
        "-n",
        50,
        "-o",
        "m.csv",
        "--method",
        "fid",
    )
    features = "--features", "near-features.npy", "--reference-features", "real-features.npy"
    assert eld("select", *arguments, *features).refused("one for each")
    result = eld("select", *arguments, *features, "--features", "far-features.npy", "--json")
    assert json.loads(result.out)["per_source"]["near.npy"] >= 48

    np.save("labels.npy", np.arange(100) % 4)
    sets = "near-features.npy", "far-features.npy", "--reference", "real-features.npy"
    near, far = json.loads(eld("features", *sets, "--reference-labels", "labels.npy", "--json").out)
    assert near["fid"] < far["fid"] / 10
    assert near["precision"] > 0.8 > 0.1 > far["precision"]
    assert 3.5 < near["effective_classes"] <= 4
    assert "not Inception's" in eld("features", *sets).out
    assert eld("features", "near.npy", *sets[2:]).refused("neither images nor features")


def test_features_from_a_resnet_are_model_labelled(scorer, resnet_folder, tmp_path):
    real, dark = textures(12, channels=3), textures(12, channels=3, seed=1) // 4
    score_to_table(write_folder(tmp_path / "same", real), tmp_path / "table", scorer)
    sets = {"table": tmp_path / "table", "dark": dark}
    same, other = eld_jax.feature_diagnostics(sets, reference=real, resnet=str(resnet_folder))
    assert (same.classes, same.precision, same.recall) == ("model-labelled", 1, 1)
    assert same.nn_mean < 1e-5 < other.nn_mean
    assert same.fid < 0.01 * other.fid
    pools = {"dark": dark, "same": tmp_path / "same"}
    options = {"method": "fid", "reference_features": real, "resnet": str(resnet_folder)}
    assert select_images(pools, 10, scorer=scorer, **options).per_source["same"] == 10
    with pytest.raises(InputError, match="could not be fetched"):
        eld_jax.feature_diagnostics(dark, reference=real, resnet="timm/not-cached")


def test_on_the_generated_sets_both_beat_the_uniform_mixture(shared, tmp_path):
    sources, builtin = sorted(shared.glob("generated/*")), eld_jax.load_scorer()
    selection = select_images(sources, 60, scorer=builtin, limit=25)
    assert selection.peld_after < selection.peld_uniform / 2
    energies = {each.name: each.candidate.energies for each in selection.pool.sources}
    mixture = eld_jax.mix_sources(energies, reference=builtin.reference)
    assert mixture.peld < mixture.peld_uniform / 2
    export_selection(selection, tmp_path / "out")
    assert eld_jax.compare(tmp_path / "out", scorer=builtin)[0].peld == pytest.approx(
        selection.peld_after, abs=1e-5
    )


def test_features_are_joined_by_id_and_never_by_a_position_that_may_be_wrong(tmp_path, scorer, rng):
    write_folder(tmp_path / "pool/real-like", textures(40, seed=1))
    score_to_table(tmp_path / "pool", table := tmp_path / "table", scorer)
    write_folder(tmp_path / "pool/far", textures(40, seed=2))
    score_to_table(tmp_path / "pool", table, scorer)
    ids = np.array([f"{name}/{row:04d}.png" for name in ("far", "real-like") for row in range(40)])
    features = rng.normal(size=(80, 4)) + np.repeat([[9], [0]], 40, axis=0)
    order = rng.permutation(80)
    np.savez(named := tmp_path / "named.npz", features=features[order], id=ids[order])
    np.savez(tmp_path / "some.npz", features=features[1:], id=ids[1:])
    options = {"method": "fid", "by": "label", "reference_features": rng.normal(size=(99, 4))}

    def picked(pool, given):
        selection = select_images(pool, 20, features=[given], scorer=scorer, **options)
        return list(selection.per_source.values())

    assert picked(table, named) == picked(tmp_path / "pool", features) == [0, 20]
    with pytest.raises(InputError, match="not in the order of its source"):
        picked(table, features)
    with pytest.raises(InputError, match=r"no row with the id far/0000\.png"):
        picked(table, tmp_path / "some.npz")


def test_a_limit_takes_the_features_of_one_sample_of_images_and_of_their_table(
    tmp_path, scorer, resnet_folder
):
    folder = write_folder(tmp_path / "set", textures(30))
    score_to_table(folder, tmp_path / "table", scorer)
    options = {"reference": textures(12, seed=1), "resnet": str(resnet_folder), "limit": 10}
    of_images, of_table = eld_jax.feature_diagnostics([folder, tmp_path / "table"], **options)
    assert (of_images.n, of_images.fid) == (10, pytest.approx(of_table.fid))
