"""The views against their definitions, worked out with Pillow and NumPy one image at a time."""

import dataclasses

import jax
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import eld_jax
from eld_jax.nn.layers import FLOAT32
from eld_jax.table.views import STORED, VIEWS
from tests.helpers import photos, random_scorer, write_folder


@pytest.fixture(scope="module")
def fast():
    return eld_jax.load_scorer()


def stored(images, scorer, folder):
    eld_jax.score_to_table(write_folder(folder / "set", images), folder / "table", scorer)
    rows = pq.read_table(folder / "table").sort_by("id")
    whole = rows["energy"].to_numpy() * 10 / np.log(10) / scorer.preprocessing.dimensions
    return {"whole": whole} | {name: rows[f"view_{name}"].to_numpy() for name in STORED}


def test_the_columns_are_the_definitions(fast, tmp_path):
    def energy(plane):
        levels = np.float32(np.floor(np.asarray(plane) + 0.5).clip(0, 255))
        return (
            float(fast.model.energy(levels[None, ..., None] / 255, FLOAT32)[0])
            / levels.size
            * 4.343
        )

    images = [Image.fromarray(each).resize((384, 320)) for each in photos(3, 96)]
    found = stored(images, fast, tmp_path)
    for row, picture in enumerate(images):
        thumbnail = picture.resize((64, 64), Image.Resampling.BOX)
        half, quarter = thumbnail.reduce(2), np.float64(thumbnail.reduce(2).reduce(2))
        luma = quarter @ [0.299, 0.587, 0.114]
        cb, cr = 128 + (quarter[..., 2] - luma) / 1.772, 128 + (quarter[..., 0] - luma) / 1.402
        centre = picture.convert("L").resize(
            (64, 64), Image.Resampling.LANCZOS, (152, 120, 232, 200)
        )
        overlay = luma.mean() + (luma + np.rot90(luma, 2) - 2 * luma.mean()) / np.sqrt(2)
        expected = {
            "half": energy(half.convert("L")),
            "quarter": energy(luma),
            "detail": energy(centre),
            "fine_step": energy(thumbnail.convert("L")) - energy(half.convert("L")),
            "coarse_step": energy(half.convert("L")) - energy(luma),
            "structure": energy(luma) - energy(overlay),
            "colourfulness": energy(cb) + energy(cr) - 2 * energy(luma),
            "hue": np.mean(quarter[..., 0] - luma),
            "tint": np.mean(quarter[..., 0] - quarter[..., 2]),
            "brightness": luma.mean(),
        }
        assert {name: found[name][row] for name in STORED} == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("shape", [(300, 260), (64, 64), (48, 80), (32, 32), (20, 20)])
def test_the_pure_functions_give_the_columns(fast, shape, tmp_path):
    images = photos(4, 300)[:, : shape[0], : shape[1]]
    found, pure = stored(images, fast, tmp_path), jax.jit(fast.views_fn)(images / 255)
    assert set(pure) == {name for name, view in VIEWS.items() if min(shape) >= 64 * view.needs}
    for name, values in pure.items():
        np.testing.assert_allclose(values, found[name], atol=0.3, err_msg=name)


def test_a_views_gradient_follows_it(fast):
    images = photos(8, 64) / np.float32(255)
    gray = images.mean(axis=3, keepdims=True)

    def colourfulness(gain):
        return fast.views_fn(gray + gain * (images - gray))["colourfulness"].mean()

    rise = float(colourfulness(1.2) - colourfulness(0.8)) / 0.4
    assert float(jax.jit(jax.grad(colourfulness))(1.0)) == pytest.approx(rise, rel=0.3)
    assert rise > 5


def test_an_images_views_do_not_depend_on_its_batch(scorer, tmp_path):
    sizes = [(70, 90), (16, 16), (9, 30), (64, 64), (5, 5), (200, 63), (64, 100)]
    images = [each[:h, :w] for each, (h, w) in zip(photos(7, 200), sizes, strict=True)]
    together = stored(images, dataclasses.replace(scorer, batch_size=3), tmp_path)
    assert np.isfinite(together["detail"]).tolist() == [min(size) >= 64 for size in sizes]
    for row, image in enumerate(images):
        alone = stored([image], scorer, tmp_path / str(row))
        for name, values in alone.items():
            np.testing.assert_allclose(values[0], together[name][row], rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(
        pq.read_table(tmp_path / "table").sort_by("id")["energy"],
        eld_jax.score(images, dataclasses.replace(scorer, batch_size=3)),
    )


def test_a_model_of_one_size_has_one_view(monkeypatch):
    scorer, images = random_scorer(), photos(30, 16)
    usual = type(scorer.model).energy_function

    def of_one_size(model, *arguments):
        energy = usual(model, *arguments)
        return jax.tree_util.Partial(lambda f, x: f(x.reshape(len(x), 16, 16, 1)), energy)

    monkeypatch.setattr(type(scorer.model), "energy_function", of_one_size)
    assert list(eld_jax.compare(images, reference=images, scorer=scorer)[0].views) == ["whole"]
    with pytest.raises(eld_jax.InputError, match="takes one size"):
        scorer.views_fn(images / 255)


@pytest.mark.parametrize("name", ["fast", "builtin"])
def test_the_packaged_references_are_those_of_their_images(name, shared, tmp_path):
    scorer = eld_jax.load_scorer(name)
    paths = sorted(shared.glob("real/imagenet-val-originals/*"))[:8]
    found = stored([Image.open(path).convert("RGB") for path in paths], scorer, tmp_path)
    for view in STORED:
        np.testing.assert_allclose(
            scorer.reference_columns[f"view_{view}"][:8], found[view], atol=0.01
        )
    assert {len(each) for each in scorer.view_references.values()} == {2500, 2444}
