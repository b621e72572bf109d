import dataclasses
import pickle
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow.parquet as pq
import pytest

from eld_jax import InputError, load_scorer
from eld_jax.measures.scorers.precision import default_precision
from eld_jax.measures.scorers.published import download
from eld_jax.measures.scorers.published.named import PUBLISHED, RemoteFile
from eld_jax.measures.scorers.published.torch_file import TorchFile
from tests.helpers import textures, write_folder

CONTENT = bytes(range(256)) * 100


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, server):
    monkeypatch.setenv("ELD_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ELD_JAX_MIRROR", server.url)
    return tmp_path / "cache"


@pytest.fixture
def checkpoint(shared):
    return shared / "published/tiny-model.pth.tar"


@pytest.fixture
def mirror(server, shared, checkpoint, monkeypatch):
    """Serves the tiny checkpoint as both models, and the real file of energies."""
    content = checkpoint.read_bytes()
    for name, model in PUBLISHED.items():
        weights = RemoteFile(model.weights.path, download.blob_id(content))
        monkeypatch.setitem(PUBLISHED, name, dataclasses.replace(model, weights=weights))
        server.files[weights.path] = content
    server.files["outputs/energies_test.pt"] = (shared / "published/energies_test.pt").read_bytes()
    return server


def write_torch(path, data, **storages):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", data)
        for key, values in storages.items():
            archive.writestr(f"model/data/{key}", np.float32(values).tobytes())
    return path


def tensor_pickle(offset, shape, strides):
    """What `torch.save` writes for a view of the storage `a`."""
    storage = b"(Vstorage\nctorch\nFloatStorage\nVa\nVcuda:0\nI12\ntQ"
    view = b"".join(pickle.dumps(value, 2)[2:-1] for value in (offset, shape, strides))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + view + b"tR."


def edited(checkpoint, path, old, new):
    with zipfile.ZipFile(checkpoint) as before, zipfile.ZipFile(path, "w") as after:
        for name in before.namelist():
            data = before.read(name)
            assert old in data or not name.endswith("data.pkl")
            after.writestr(name, data.replace(old, new) if name.endswith("data.pkl") else data)
    return path


def test_a_checkpoint_gives_the_authors_energies(eld, checkpoint, shared, tmp_path):
    golden = np.load(shared / "published/golden.npz")
    folder = write_folder(tmp_path / "images", golden["images"])
    assert eld("score", folder, "-o", tmp_path / "table", "--scorer", checkpoint).status == 0
    energies = pq.read_table(tmp_path / "table")["energy"]
    np.testing.assert_allclose(np.array(energies) - 1234.5, golden["clean_energy"], atol=2e-3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"inner_product", b"squared_norms", "reparam_kwargs"),
        (b"'group_size':1", b"'group_size':8", "network_kwargs"),
        (b"EnergyModel", b"OtherModels", "in model"),
        (b"log_normalization", b"log_normalisation", "normalising constant"),
        (b"middle_block.3.weight", b"middle_block.9.weight", "middle_block.3.weight is missing"),
    ],
)
def test_another_model_is_refused(checkpoint, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        load_scorer(edited(checkpoint, tmp_path / "other.pth.tar", old, new))


@pytest.mark.parametrize("call", ["os\nsystem", "builtins\nexec", "planted\nanything"])
def test_a_checkpoint_runs_nothing(eld, tmp_path, monkeypatch, call):
    marker = tmp_path / "ran"
    code = f"open({str(marker)!r}, 'w')"
    (tmp_path / "planted.py").write_text(f"{code}\nanything = print")
    monkeypatch.syspath_prepend(tmp_path)
    argument = f"touch {marker}" if call.startswith("os") else code
    data = f"(dVstate_dict\nc{call}\n(V{argument}\ntRs.".encode()
    path, images = (
        write_torch(tmp_path / "x.pth.tar", data),
        write_folder(tmp_path / "a", textures(1)),
    )
    assert eld("compare", images, "--scorer", path).refused(path)
    assert not marker.exists()
    pickle.loads(data)  # The trap is a real one.
    assert marker.exists()
    sys.modules.pop("planted", None)


def test_strided_views_are_read_within_their_storage(tmp_path):
    def read(*view):
        file = TorchFile(write_torch(tmp_path / "x.pt", tensor_pickle(*view), a=range(12)))
        return file.array(file.content)

    assert read(1, (2, 3), (1, 4)).tolist() == [[1, 5, 9], [2, 6, 10]]
    for view in [(3, (2, 3), (1, 4)), (0, (2,), (-1,)), (-1, (1,), (1,)), (0, (10**12,), (0,))]:
        with pytest.raises(ValueError, match=r"strides|offset|larger"):
            read(*view)


def test_other_files_are_refused_in_one_line(eld, tmp_path):
    images = write_folder(tmp_path / "images", textures(1))
    huge_memo = write_torch(tmp_path / "memo.pt", b"Nr" + struct.pack("<I", 2**32 - 1) + b".")
    (tmp_path / "cut.pt").write_bytes(huge_memo.read_bytes()[:40])
    np.savez(tmp_path / "arrays.npz", x=1)
    write_torch(tmp_path / "list.pt", pickle.dumps([1]))
    causes = {"memo.pt": "damaged", "cut.pt": "whole", "arrays.npz": "zip", "list.pt": "state_dict"}
    for name, cause in causes.items():
        assert eld("compare", images, "--scorer", tmp_path / name).refused(name, cause)


def test_blob_ids_are_gits():
    done = subprocess.run(["git", "hash-object", "--stdin"], input=CONTENT, capture_output=True)
    assert download.blob_id(CONTENT) == done.stdout.decode().strip()


def test_the_gray_model_is_fetched_once_with_the_authors_reference(mirror, checkpoint):
    mirror.faults += [503, "cut"]
    scorer = load_scorer("imagenet64-gray")
    log_p_db = -10 * scorer.reference / (4096 * np.log(10))
    assert len(log_p_db) == 50_000
    assert (log_p_db.mean(), log_p_db.std()) == pytest.approx((11.43, 4.17), abs=0.005)
    images = textures(2, size=64)
    np.testing.assert_allclose(
        scorer(images) - load_scorer(checkpoint)(images), 5845.4277 - 1234.5, atol=2e-3
    )
    assert default_precision(scorer.precision_errors, "gpu") == "float32"
    mirror.requests.clear()
    assert load_scorer("imagenet64-gray").fingerprint == scorer.fingerprint
    assert mirror.requests == []


def test_the_colour_model_asks_for_a_reference(mirror, eld, tmp_path):
    done = eld("compare", write_folder(tmp_path / "a", textures(1)), "--scorer", "imagenet64-color")
    assert done.status == 1
    assert "--reference" in done.err


@pytest.mark.parametrize(
    ("faults", "content", "message"),
    [
        (["cut"] * 3, CONTENT, "cut short"),
        ([], CONTENT[1:], "not the published"),
        ([404], b"", "404"),
    ],
    ids=["cut", "wrong", "missing"],
)
def test_a_bad_download_is_never_cached(server, cache, monkeypatch, faults, content, message):
    weights = RemoteFile("weights", download.blob_id(CONTENT))
    model = dataclasses.replace(PUBLISHED["imagenet64-color"], weights=weights)
    monkeypatch.setitem(PUBLISHED, model.name, model)
    server.files["weights"] = content
    server.faults += faults
    with pytest.raises(InputError, match=message):
        load_scorer(model.name)
    assert {path.name for path in cache.rglob("*")} <= {".lock"}


def test_good_weights_with_wrong_energies_are_not_cached(mirror):
    mirror.files["outputs/energies_test.pt"] += b"\0"
    with pytest.raises(InputError, match="not the published"):
        load_scorer("imagenet64-gray")
    assert not PUBLISHED["imagenet64-gray"].folder.exists()


def test_listing_downloads_nothing(eld, server):
    rows = {line.split()[0]: line for line in eld("scorers").out.splitlines() if line.strip()}
    assert "64x64 gray" in rows["builtin"]
    assert "2,500" in rows["builtin"]
    assert "50,000" in rows["imagenet64-gray"]
    assert "64x64 RGB" in rows["imagenet64-color"]
    assert server.requests == []
