"""What Hugging Face's `datasets` itself writes."""

import base64
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from eld_jax import InputError, compare, export_selection, score_to_table, select_images
from eld_jax.sources.images import open_images
from tests.helpers import assert_reads_as, column_of, encode, photos, picture, read, write_files

RGB = photos(12)
PICTURES, PNGS = list(map(picture, RGB)), list(map(encode, RGB))
NAMES = ["cat", "dog", "owl"] * 4


@pytest.fixture(scope="module")
def datasets():
    import datasets

    datasets.disable_progress_bars()
    return datasets


@pytest.fixture
def labelled(datasets):
    features = {
        "img": datasets.Image(),
        "label": datasets.ClassLabel(names=NAMES[:3]),
        "text": datasets.Value("string"),
    }
    columns = {"img": PICTURES, "label": [0, 1, 2] * 4, "text": [f"t{i}" for i in range(12)]}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


@pytest.fixture(params=["saved", "splits", "parquet"])
def written(request, datasets, labelled, tmp_path):
    path = tmp_path / "set"
    if request.param == "saved":
        labelled.save_to_disk(path, num_shards=3)
        datasets.load_from_disk(path).map(lambda row: {"text": "a cached copy"})
        assert list(path.glob("cache-*.arrow"))
    elif request.param == "splits":
        halves = {"a": labelled.select(range(6)), "b": labelled.select(range(6, 12))}
        datasets.DatasetDict(halves).save_to_disk(path)
    else:
        labelled.to_parquet(path / "train.parquet")
    return path


def test_images_columns_and_class_names(written, labelled):
    assert_reads_as(written, RGB)
    assert_reads_as(labelled, RGB)
    assert_reads_as(labelled.to_pandas(), RGB)
    assert read(written)[1] == NAMES
    assert column_of(written, "text") == [f"t{i}" for i in range(12)]


def test_a_class_answers_to_its_name_and_its_number(written, scorer, tmp_path):
    table = tmp_path / "table"
    assert [score_to_table(written, table, scorer, limit=n)[:2] for n in (5, None)] == [
        (5, 0),
        (7, 5),
    ]
    for source in (written, table):
        assert [row.subset for row in compare(source, scorer=scorer, by="label")] == NAMES[:3]
        for dog in ("dog", "1", 1):
            assert select_images(source, 5, scorer=scorer, quota={dog: 4}).per_label["dog"] == 4
            cap = {f"{source.name}/{dog}": 0}
            picked = select_images(source, 5, scorer=scorer, by="label", cap=cap).per_source
            assert picked[f"{source.name}/dog"] == 0

    export_selection(select_images(table, 6, scorer=scorer), tmp_path / "out")
    for image in (tmp_path / "out").rglob("*.png"):
        row = int(image.with_suffix(".txt").read_text()[1:])
        assert (image.parent.name, image.with_suffix(".cls").read_text()) == (
            NAMES[row],
            str(row % 3),
        )
        assert_reads_as(image, RGB[[row]])


@pytest.mark.parametrize("writer", ["save_to_disk", "to_parquet"])
def test_lists_of_images(datasets, scorer, tmp_path, writer):
    lists = [PICTURES[:3], [], PICTURES[3:4], None, PICTURES[4:]]
    features = {"frames": datasets.List(datasets.Image()), "text": datasets.Value("string")}
    columns = {"frames": lists, "text": list("abcde")}
    dataset = datasets.Dataset.from_dict(columns, datasets.Features(features))
    getattr(dataset, writer)(path := tmp_path / "set")
    assert_reads_as(path, RGB)
    assert column_of(path, "text") == list("aaaceeeeeeee")
    assert [each.id.partition(":")[2] for each in open_images(path).samples()][2:5] == [
        "0.2",
        "2.0",
        "4.0",
    ]
    runs = [score_to_table(path, tmp_path / "t", scorer, limit=n)[:2] for n in (5, None, None)]
    assert runs == [(5, 0), (7, 5), (0, 12)]


def test_an_image_folder_as_datasets_reads_it(datasets, tmp_path):
    rows = [json.dumps({"file_name": f"{i:02}.png", "text": f"t{i * i}"}) for i in range(12)]
    members = [(f"train/{i:02}.png", png) for i, png in enumerate(PNGS)]
    folder = write_files(tmp_path / "set", [*members, ("train/metadata.jsonl", "\n".join(rows))])
    theirs = datasets.load_dataset("imagefolder", data_dir=folder, cache_dir=tmp_path / "cache")
    assert_reads_as(folder, [np.asarray(each) for each in theirs["train"]["image"]])
    assert column_of(folder, "text") == list(theirs["train"]["text"])


def test_arrays_of_pixels(datasets, tmp_path):
    features = datasets.Features({"x": datasets.Array3D(RGB.shape[1:], "uint8")})
    datasets.Dataset.from_dict({"x": RGB}, features).save_to_disk(tmp_path)
    assert_reads_as(tmp_path, RGB)


COLUMNS = {
    "base64": [base64.b64encode(png).decode() for png in PNGS],
    "nested": [{"source": "a", "picture": {"bytes": png}} for png in PNGS],
    "on disk": [{"bytes": None, "path": f"../files/{i}.png"} for i in range(12)],
    "tensors": pa.FixedShapeTensorArray.from_numpy_ndarray(RGB),
    "beside other bytes": PNGS,
}


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather])
def test_other_ways_to_keep_an_image_in_a_column(tmp_path, kind, write):
    write_files(tmp_path / "files", [(f"{i}.png", png) for i, png in enumerate(PNGS)])
    (tmp_path / "set").mkdir()
    columns = {"data": COLUMNS[kind], "digest": [b"\1\2"] * 12, "boxes": [[[1.0] * 4] * 20] * 12}
    write(pa.table(columns), tmp_path / "set/x")
    assert_reads_as(tmp_path / "set", RGB)


def test_an_arrow_stream_cut_anywhere_keeps_its_whole_batches_and_says_so(tmp_path):
    rows = pa.table({"image": PNGS})
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as writer:
        ends = [writer.write_batch(batch) or sink.tell() for batch in rows.to_batches(4)]
    whole = sink.getvalue().to_pybytes()
    for end in (ends[0], ends[0] + 99, ends[1], ends[2] - 1):
        *found, damage = open_images(write_files(tmp_path, [("x.arrow", whole[:end])])).samples()
        assert (len(found), damage.is_shard) == (4 * sum(each <= end for each in ends), True)


def test_two_columns_of_images_need_a_choice(tmp_path):
    pq.write_table(pa.table({"a": PNGS, "b": PNGS[::-1], "mask": PNGS}), tmp_path / "x.parquet")
    with pytest.raises(InputError, match="--column a"):
        read(tmp_path)
    assert_reads_as(tmp_path, RGB[::-1], column="b")
