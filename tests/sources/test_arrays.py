"""Arrays in every layout, in files and in memory."""

import io
import pickle
import struct

import h5py
import ml_dtypes
import numpy as np
import pytest
from safetensors import numpy as safetensors

from eld_jax import InputError, compare, export_selection, score, score_to_table, select_images
from tests.helpers import (
    assert_reads_as,
    column_of,
    encode,
    photos,
    picture,
    read,
    saved,
    tar_bytes,
    write_files,
)

RGB = photos(20)
GRAY, PLANES, LABELS = RGB[..., 0], RGB.transpose(0, 3, 1, 2), np.arange(20) % 10
TEXTS = list(map(str, LABELS))

LAYOUTS = {
    "rows of planes": (PLANES.reshape(20, -1), RGB),
    "rows of pixels": (RGB.reshape(20, -1), RGB),
    "gray rows": (GRAY.reshape(20, -1), GRAY),
    "float rows": (PLANES.reshape(20, -1) / 255, RGB),
    "two rows": (PLANES[:2].reshape(2, -1), RGB[:2]),
    "by device": (RGB.reshape(4, 5, 32, 32, 3), RGB),
    "one, channels first": (PLANES[0], RGB[:1]),
    "three gray": (GRAY[:3], GRAY[:3]),
    "four gray": (GRAY[:4], GRAY[:4]),
    "one gray": (GRAY[0], GRAY[:1]),
}


def hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file.create_dataset(key, data=values, **options)
    return path


WRITERS = {
    "npz": lambda path, arrays: path.write_bytes(saved(np.savez, **arrays)),
    "h5": hdf5,
    "hdf5": lambda path, arrays: hdf5(path, arrays, compression="gzip", chunks=True),
    "safetensors": lambda path, arrays: safetensors.save_file(
        {key: np.ascontiguousarray(values) for key, values in arrays.items()}, path
    ),
}


@pytest.fixture(params=WRITERS)
def write(request, tmp_path):
    def write(arrays):
        WRITERS[request.param](path := tmp_path / f"x.{request.param}", arrays)
        return path

    return write


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(write, layout):
    stored, expected = LAYOUTS[layout]
    assert_reads_as(write({"data": stored}), expected)
    assert_reads_as(stored, expected)


def test_a_picture_as_wide_as_a_flattened_one_is_one_picture():
    for shape in (64, 64), (40, 256), (50, 768), (2048, 3072):
        image = np.asarray(picture(GRAY[0]).resize(shape[::-1]))
        assert len(read(image)[0]) == 1


def test_the_official_downsampled_imagenet(write, scorer, rng):
    rows = rng.integers(256, size=(20, 12_288), dtype=np.uint8)
    path = write({"data": rows, "labels": LABELS, "mean": rows.mean(axis=0)})
    assert_reads_as(path, rows.reshape(20, 3, 64, 64).transpose(0, 2, 3, 1))
    assert read(path)[1] == TEXTS
    assert compare(path, reference=path, scorer=scorer)[0].unit == "dB/dim"


@pytest.mark.parametrize("coarse", [False, True])
@pytest.mark.parametrize("packed", [False, True])
def test_cifars_binary_files(tmp_path, coarse, packed):
    labels = [LABELS // 2, LABELS * 11] if coarse else [LABELS]
    members = [
        ("cifar/test.bin", np.uint8(np.column_stack([*labels, PLANES.reshape(20, -1)])).tobytes())
    ]
    members.append(("cifar/batches.meta.txt", "airplane\n"))
    source = write_files(
        tmp_path, [("a.tar.gz", tar_bytes(members, "w:gz"))] if packed else members
    )
    assert_reads_as(source, RGB)
    assert read(source)[1] == list(map(str, labels[-1]))
    if coarse:
        assert column_of(source, "coarse_label") == list(map(str, labels[0]))


def test_a_pickle_is_refused_with_the_way_to_convert_it(tmp_path):
    path = write_files(tmp_path, [("data_batch_1", pickle.dumps({"data": PLANES}, 2))])
    for source in (path, path / "data_batch_1"):
        with pytest.raises(InputError, match=r"pickle\.load.*numpy\.savez"):
            compare(source)


def test_an_idx_file_of_floats(tmp_path):
    content = struct.pack(">2x2B3I", 13, 3, *GRAY.shape) + (GRAY / 255).astype(">f4").tobytes()
    assert_reads_as(write_files(tmp_path, [("digits", content)]), GRAY)


def test_masks_and_features_beside_the_images_need_no_option(write):
    arrays = {"x_train": RGB, "y_train": LABELS, "masks": GRAY, "features": np.ones((20, 64))}
    assert_reads_as(path := write(arrays), RGB)
    assert read(path)[1] == TEXTS
    assert_reads_as(path, GRAY, column="masks")


def test_several_sets_need_a_choice(write, eld):
    path = write({"train/images": RGB, "train/labels": LABELS, "test/images": ~RGB[:5]})
    assert eld("compare", path).refused("several", "--candidate-column t")
    assert_reads_as(path, RGB, column="train/images")
    assert read(path, column="train/images")[1] == TEXTS
    with pytest.raises(InputError, match="no array 'val'"):
        read(path, column="val")


def test_an_array_for_each_image(write):
    path = write({f"{'ab'[i // 10]}/{i:02}": image for i, image in enumerate(RGB)})
    assert_reads_as(path, RGB)
    assert read(path)[1] == ["a"] * 10 + ["b"] * 10


def test_array_files_are_sampled_resumed_and_exported(write, scorer, tmp_path):
    path, table = write({"images": RGB, "labels": LABELS, "age": np.arange(20)}), tmp_path / "t"
    assert [score_to_table(path, table, scorer, limit=n)[:2] for n in (7, None)] == [
        (7, 0),
        (13, 7),
    ]
    export_selection(select_images(table, 6, scorer=scorer), tmp_path / "out")
    ages = list(map(int, column_of(tmp_path / "out", "age")))
    assert_reads_as(tmp_path / "out", RGB[ages])


def test_encoded_images_in_hdf5(tmp_path):
    encoded = [np.frombuffer(encode(image), np.uint8) for image in RGB]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("png", data=np.array(encoded, object), dtype=h5py.vlen_dtype("u1"))
        file["label"] = TEXTS
    assert_reads_as(tmp_path / "a.h5", RGB)
    assert read(tmp_path / "a.h5")[1] == TEXTS
    assert_reads_as(hdf5(tmp_path / "b.h5", {f"{i:02}": e for i, e in enumerate(encoded)}), RGB)


def test_hdf5_reads_no_other_file(tmp_path):
    (tmp_path / "secret").write_bytes(RGB.tobytes())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", RGB.shape, "u1", external=[(tmp_path / "secret", 0, RGB.size)])
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["x"] = h5py.ExternalLink(hdf5(tmp_path / "c.h5", {"x": RGB}), "x")
    for name in ("a.h5", "b.h5"):
        with pytest.raises(InputError, match="other files"):
            read(tmp_path / name)


def test_bfloat16(tmp_path):
    values = (RGB / 255).astype(ml_dtypes.bfloat16)
    safetensors.save_file({"x": values}, tmp_path / "x.safetensors")
    for source in (values, tmp_path):
        assert_reads_as(source, RGB, atol=1)


class Tensor:
    """Behaves as one of PyTorch's that has gradients, in bfloat16."""

    def __init__(self, values, has_gradient=True):
        self._values, self._has_gradient = values, has_gradient
        self.shape, self.ndim, self.dtype = values.shape, values.ndim, values.dtype

    def __array__(self, dtype=None, copy=None):
        if self._has_gradient or self.dtype == ml_dtypes.bfloat16:
            raise RuntimeError("Can't call numpy() on this Tensor")
        return self._values

    def detach(self):
        return Tensor(self._values, False)

    def cpu(self):
        return self

    def is_floating_point(self):
        return True

    def element_size(self):
        return self.dtype.itemsize

    def float(self):
        return Tensor(self._values.astype(np.float32), self._has_gradient)


class Dataset:
    """Map-style, and with no end of its own."""

    def __init__(self, item):
        self._item = item

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return self._item(index % 20)


HALF = (PLANES / 255).astype(ml_dtypes.bfloat16)
IN_MEMORY = {
    "channels first": lambda: list(PLANES),
    "channels last": lambda: list(RGB),
    "a tuple": lambda: tuple(PLANES),
    "pairs": lambda: Dataset(lambda i: (PLANES[i], i)),
    "with masks": lambda: Dataset(lambda i: (PLANES[i], GRAY[i][None])),
    "pictures with masks": lambda: Dataset(lambda i: (picture(RGB[i]), picture(GRAY[i]))),
    "one-hot labels": lambda: Dataset(lambda i: (PLANES[i], np.eye(3)[i % 3])),
    "dicts": lambda: Dataset(lambda i: {"img": picture(RGB[i]), "label": i}),
    "a tensor": lambda: Tensor(HALF),
    "tensors": lambda: [Tensor(each) for each in HALF],
    "a list of pairs": lambda: [(Tensor(each), 0) for each in HALF],
}


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_single_images_give_one_energy_each(scorer, kind):
    assert_reads_as(IN_MEMORY[kind](), RGB, atol=1)
    assert [row.n for row in compare(IN_MEMORY[kind](), scorer=scorer)] == [20]


def test_unrelated_planes_in_a_list_are_still_one_image(scorer, rng):
    assert len(score(list(rng.random((5, 3, 16, 16))), scorer)) == 5


@pytest.mark.parametrize("size", [4, 7, 17])
def test_batches_of_gray_images_stay_so_whatever_the_last_ones_length(size):
    assert_reads_as(iter(np.split(GRAY, range(size, 20, size))), GRAY)


def test_gray_batches_of_three_are_known_by_their_labels_or_refused():
    batches = np.split(GRAY, range(3, 20, 3))
    assert_reads_as([(each, np.zeros(len(each), int)) for each in batches], GRAY)
    with pytest.raises(InputError, match=r"\[n, h, w, 1\]"):
        read(batches)


@pytest.mark.parametrize(
    ("array", "advice"),
    [
        (RGB[:, :20].reshape(20, -1), "reshape"),
        (photos(200)[:, :20, :, 0].reshape(200, -1), "reshape"),
        (RGB.reshape(20, -1, 3), "reshape"),
        (PLANES.reshape(20, 3, -1), "reshape"),
        (np.moveaxis(RGB, 0, 3), "moveaxis"),
        (np.moveaxis(GRAY, 0, 2), "moveaxis"),
    ],
)
def test_a_layout_that_cannot_be_read_as_it_is(write, array, advice):
    for source in (array, write({"x": array})):
        with pytest.raises(InputError, match=advice):
            read(source)


def test_open_files():
    assert_reads_as([io.BytesIO(encode(image)) for image in RGB], RGB)
