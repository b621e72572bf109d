import io
import json
import shutil
import sys
import zipfile

import numpy as np
import pytest

from eld_jax import InputError, read_images, score, score_to_table
from eld_jax.sources.formats.records import READERS
from eld_jax.sources.formats.tfds_download import prepare_if_missing
from eld_jax.sources.images import open_images
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.skipped import Skipped
from tests.helpers import column_of, prepare_tfds, textures

IMAGES = textures(12, size=8, channels=3)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    yield tmp_path
    assert "tensorflow" not in sys.modules


def pixels_by_label(source):
    by_label = sorted((int(label), pixels) for pixels, label in read_images(source, 8))
    return [pixels for _, pixels in by_label]


def edit_json(path, change):
    content = json.loads(path.read_text())
    path.write_text(json.dumps(change(content) or content))


def as_tfrecord(folder):
    """Only TensorFlow writes these for TFDS. TensorBoard's logs have the same framing."""
    from tensorboard.summary.writer.record_writer import RecordWriter

    for path in folder.glob("*.array_record-*"):
        with path.with_name(path.name.replace("array_record", "tfrecord")).open("wb") as stream:
            for record in READERS["array_record"](path):
                RecordWriter(stream).write(record)
        path.unlink()
    edit_json(folder / "dataset_info.json", lambda info: info | {"fileFormat": "tfrecord"})
    return folder


@pytest.mark.parametrize("file_format", READERS)
def test_every_format_gives_its_images_and_labels(root, file_format):
    if file_format == "tfrecord":
        folder = as_tfrecord(prepare_tfds(root, IMAGES))
    else:
        folder = prepare_tfds(root, IMAGES, file_format)
    for name in (
        folder,
        root,
        f"tfds:{folder.parent}",
        "tfds:textures",
        "tfds:textures/small:1.*.*",
    ):
        np.testing.assert_array_equal(pixels_by_label(name), IMAGES)
    for name in ("tfds:textures/small@test", f"tfds:{folder}@test"):
        np.testing.assert_array_equal(pixels_by_label(name), IMAGES[:3])
    assert len({sample.id for sample in open_images(folder).samples()}) == 12

    shard = next(folder.glob("*train*"))
    shard.write_bytes(shard.read_bytes()[: shard.stat().st_size // 1000 or 400])
    damage = [each for each in open_images(folder).samples() if isinstance(each, Skipped)]
    assert [(each.id, each.is_shard) for each in damage] == [(shard.name, True)]


def test_a_name_means_its_newest_version(root):
    prepare_tfds(root, IMAGES[:4], version="1.9.0")
    newest = prepare_tfds(root, IMAGES[:5], version="1.10.0")
    shutil.copytree(newest, newest.with_name("incomplete.X1_2.0.0"))
    assert open_images("tfds:textures").count == 5
    assert open_images("tfds:textures:1.9.0").count == 4


def test_a_feature_groups_the_images(root):
    folder = prepare_tfds(root, IMAGES)
    labels = (int(sample.label) for sample in open_images(folder).samples())
    assert column_of(folder, "origin/photo") == [f"photo {label // 2}" for label in labels]


def test_the_older_layout_of_features_is_read(root):
    import tensorflow_datasets as tfds

    folder = prepare_tfds(root, IMAGES)
    as_written = tfds.builder_from_directory(folder).info.features.to_json()
    plain = {"type": "a.FeaturesDict", "content": {"image": {"type": "a.Image", "content": {}}}}
    for features in (as_written, plain):
        (folder / "features.json").write_text(json.dumps(features))
        assert open_images(folder).count == 12


def test_a_module_that_the_features_name_is_not_imported(root, monkeypatch):
    folder = prepare_tfds(root, IMAGES)
    (root / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(root)
    planted = {"pythonClassName": "planted.Feature"}
    edit_json(folder / "features.json", lambda f: f["featuresDict"]["features"].update(x=planted))
    np.testing.assert_array_equal(pixels_by_label(folder), IMAGES)


def test_a_table_keeps_to_its_split(root, scorer):
    prepare_tfds(root, IMAGES)
    assert score_to_table("tfds:textures", root / "table", scorer).scored == 12
    with pytest.raises(InputError, match="@test"):
        score_to_table("tfds:textures@test", root / "table", scorer)
    assert sorted(score("tfds:textures", scorer)) == pytest.approx(sorted(score(IMAGES, scorer)))


def test_refusals(root):
    folder = prepare_tfds(root, IMAGES)
    for name, options, message in [
        ("tfds:mnist", {}, "not prepared in"),
        ("tfds:", {}, "neither"),
        ("tfds:textures@valid", {}, "no split 'valid'"),
        (folder, {"column": "label"}, "has the images image"),
        (folder, {"columns": ("photo",)}, "origin/photo"),
    ]:
        with pytest.raises(InputError, match=message):
            open_images(name, ReadOptions(**options))
    edit_json(
        folder / "features.json",
        lambda f: f["featuresDict"]["features"]["image"]["image"].update(dtype="float32"),
    )
    with pytest.raises(InputError, match="no feature of integer images"):
        open_images(folder)
    with pytest.raises(InputError, match="no dataset imagenet_resised"):
        prepare_if_missing("tfds:imagenet_resised")


@pytest.mark.parametrize("shuffled_in_memory", [2**30, 100])
def test_resized_imagenet_is_fetched_and_prepared(server, monkeypatch, shuffled_in_memory):
    from tensorflow_datasets.datasets.imagenet_resized import imagenet_resized_dataset_builder

    monkeypatch.setattr("tensorflow_datasets.core.shuffle.MAX_MEM_BUFFER_SIZE", shuffled_in_memory)
    monkeypatch.setattr(imagenet_resized_dataset_builder, "_URL_PREFIX", server.url)
    for part, images in (("train", IMAGES), ("val", IMAGES[:2])):
        batch, archive = io.BytesIO(), io.BytesIO()
        flat = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
        np.savez(batch, data=flat, labels=np.arange(len(images)) + 1)
        with zipfile.ZipFile(archive, "w") as members:
            members.writestr("batch.npz", batch.getvalue())
        server.files[f"Imagenet8_{part}_npz.zip"] = archive.getvalue()

    prepare_if_missing("tfds:imagenet_resized/8x8")
    np.testing.assert_array_equal(pixels_by_label("tfds:imagenet_resized/8x8"), IMAGES)
    assert open_images("tfds:imagenet_resized/8x8@validation").count == 2
    server.requests.clear()
    prepare_if_missing("tfds:imagenet_resized/8x8")
    assert server.requests == []


@pytest.mark.parametrize(
    "split", ["train[:25%]", "train[5:9]", "train[-2:]", "train[:3]+train[10:]", "all"]
)
def test_a_slice_holds_what_tfds_gives(root, split):
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(prepare_tfds(root, IMAGES))
    expected = sorted(str(each["label"]) for each in builder.as_data_source(split))
    assert sorted(label for _, label in read_images(f"tfds:textures/small@{split}", 8)) == expected


def test_a_table_grows_with_its_slice_and_does_not_shrink(root, scorer):
    prepare_tfds(root, IMAGES)

    def run(split):
        return score_to_table(f"tfds:textures/small@train{split}", root / "table", scorer)[:3]

    assert [run("[:4]"), run("[:4]"), run("[:9]")] == [(4, 0, 0), (0, 4, 0), (5, 4, 0)]
    with pytest.raises(InputError, match="was made with"):
        run("[:8]")


def test_a_changed_byte_of_a_tfrecord_is_noticed(root):
    path = min(as_tfrecord(prepare_tfds(root, IMAGES)).glob("*train.tfrecord-*"))
    path.write_bytes(path.read_bytes().replace(b"photo ", b"Photo ", 1))
    assert "damaged" in next(open_images(root).samples()).cause
