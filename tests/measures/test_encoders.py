import hashlib
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import eld_jax
from eld_jax.measures.encoders import Encoder
from eld_jax.nn.pretrained import load_pretrained
from experiments.stand_ins import write_random_dinov2
from tests.helpers import photos, run_python, start_python, write_folder

IMAGES = photos(2, 90)[:, :, :70]
# From transformers 5.27 in float64, on these weights. The published grid is from PyTorch's
# `interpolate` with a scale of 8.1 / 11.
OWN_GRID = {
    False: [[0.05158, 1.193966, 0.509377, 1.409017], [0.395361, 1.340758, 0.746657, 0.992432]],
    True: [[0.14982, 0.147062, 0.200114, 0.110494], [0.074764, 0.522276, 0.098448, -0.174918]],
}
PUBLISHED_GRID = {
    False: [[0.067392, 1.204659, 0.50833, 1.395773], [0.423294, 1.343802, 0.744879, 0.973726]],
    True: [[0.178641, 0.12926, 0.164719, 0.114641], [0.113723, 0.502991, 0.099012, -0.10718]],
}


@pytest.mark.parametrize("swiglu", [False, True])
def test_dinov2_gives_the_features_of_transformers(tmp_path, swiglu):
    folder = str(write_random_dinov2(tmp_path, swiglu=swiglu))
    features = eld_jax.extract_features(IMAGES, encoder=folder)
    np.testing.assert_allclose(features[:, :4], PUBLISHED_GRID[swiglu], atol=2e-5)
    squashed = np.array([Image.fromarray(x).resize((224, 224), Image.BICUBIC) for x in IMAGES])
    network = load_pretrained(folder, offset=0).network
    features = jax.jit(type(network).__call__)(network, np.float32(squashed) / 255)
    np.testing.assert_allclose(features[:, :4], OWN_GRID[swiglu], atol=2e-5)


def test_features_do_not_depend_on_the_batch_or_the_devices(encoder, tmp_path):
    np.save(tmp_path / "x.npy", images := photos(11))
    program = (
        "import sys, jax; jax.config.update('jax_num_cpu_devices', 4); import eld_jax;"
        "print(eld_jax.extract_features(sys.argv[1], encoder=sys.argv[2]).tolist())"
    )
    sharded = json.loads(run_python("-c", program, tmp_path / "x.npy", encoder))
    backwards = eld_jax.extract_features(images[::-1], encoder=encoder)
    np.testing.assert_allclose(sharded, backwards[::-1], atol=1e-5)


def _change_tensors(change):
    def spoil(folder):
        change(tensors := safetensors.numpy.load_file(folder / "model.safetensors"))
        safetensors.numpy.save_file(tensors, folder / "model.safetensors")

    return spoil


def _change_config(**changes):
    def spoil(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))

    return spoil


def _cut(folder):
    (file := folder / "model.safetensors").write_bytes(file.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (_cut, "model.safetensors cannot be read"),
        (lambda folder: (folder / "model.safetensors").write_text("<html>"), "cannot be read"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda folder: (folder / "config.json").write_text("[1"), "config.json cannot be read"),
        (_change_tensors(lambda t: t.pop("layernorm.bias")), "lacks layernorm.bias"),
        (_change_tensors(lambda t: t.update({"layernorm.bias": np.full(16, np.nan)})), "finite"),
        (_change_tensors(lambda t: t["encoder.layer.1.mlp.fc2.weight"].fill(0)), "all zeros"),
        (_change_config(hidden_size=32), "has the shape"),
        (_change_config(num_hidden_layers=1), "encoder.layer.1"),
        (_change_config(num_attention_heads=5), "heads"),
        (_change_config(hidden_act="relu"), "hidden_act"),
        (_change_config(model_type="bert"), "of the kind bert"),
    ],
)
def test_a_damaged_encoder_gets_one_line_and_no_table(eld, encoder, tmp_path, spoil, cause):
    spoil(folder := shutil.copytree(encoder, tmp_path / "encoder"))
    images = write_folder(tmp_path / "images", IMAGES)
    assert eld("score", images, "-o", tmp_path / "table", "--encoder", folder).refused(cause)
    assert not (tmp_path / "table").exists()


def test_a_fine_tuned_model_in_half_precision_opens(encoder, tmp_path):
    def as_classifier(tensors):
        tensors.update({f"dinov2.{k}": np.float16(tensors.pop(k)) for k in [*tensors]})
        tensors["classifier.weight"] = np.zeros((2, 32), np.float16)

    _change_tensors(as_classifier)(folder := shutil.copytree(encoder, tmp_path / "encoder"))
    features = eld_jax.extract_features(IMAGES, encoder=folder)
    np.testing.assert_allclose(features[:, :4], PUBLISHED_GRID[False], atol=3e-3)


def test_the_hub(server, encoder, tmp_path):
    """A cut download leaves nothing, a whole one needs no network again, and rot is noticed."""
    for file in Path(encoder).iterdir():
        server.files[f"some/tiny/resolve/main/{file.name}"] = file.read_bytes()
    images, cache = write_folder(tmp_path / "images", IMAGES), tmp_path / "cache"
    hub = {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "0"}
    hub |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}

    def run():
        process = start_python(
            "-m", "eld_jax", "duplicates", images, "--encoder", "some/tiny", **hub
        )
        errors = process.communicate(timeout=300)[1]
        return process.returncode, errors.splitlines()

    server.faults = [None, "cut", *[404] * 9]
    status, (line,) = run()
    assert (status, "could not be fetched" in line) == (1, True)
    assert not any(cache.glob("models--*"))

    server.faults = []
    assert run() == (0, [])
    server.files.clear(), server.requests.clear()
    assert (run(), server.requests) == ((0, []), [])

    (link,) = cache.rglob("model.safetensors")
    content = link.read_bytes()
    (blob := link.resolve().with_name(hashlib.sha256(content).hexdigest())).write_bytes(
        content[:-1] + b"\1"
    )
    link.unlink(), link.symlink_to(blob)
    status, (line,) = run()
    assert (status, f"is damaged; delete {cache / 'models--some--tiny'} to" in line) == (1, True)


def test_a_name_may_give_the_side_unless_it_is_a_folders_own(encoder, tmp_path):
    images = photos(3)
    usual, small = (
        eld_jax.extract_features(images, encoder=encoder, size=size) for size in (None, 56)
    )
    assert not np.allclose(usual, small, atol=0.01)
    np.testing.assert_array_equal(eld_jax.extract_features(images, encoder=f"{encoder}@56"), small)
    shutil.copytree(encoder, folder := tmp_path / "net@56")
    np.testing.assert_array_equal(eld_jax.extract_features(images, encoder=str(folder)), usual)


@pytest.mark.parametrize(("precision", "bound"), [("float16", 0.02), ("bfloat16", 0.2)])
def test_half_precision_is_close_and_is_another_encoder(encoder, precision, bound):
    exact, half = Encoder(f"{encoder}@56"), Encoder(f"{encoder}@56@{precision}")
    images = photos(4, size=56)
    assert 0 < np.abs(half.measure.function(images) - exact.measure.function(images)).max() < bound
    assert half.origin != exact.origin
    assert Encoder.chosen(None, [half.origin]).measure.fingerprint == half.origin.fingerprint
