"""Our walk through a tar's headers, against the standard library's."""

import io
import shutil
import subprocess
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eld_jax.sources.formats import tar_members
from eld_jax.sources.formats.tar_headers import headers
from eld_jax.sources.images import open_images
from tests.helpers import tar_bytes, textures, webdataset

KINDS = [tarfile.REGTYPE, tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE]
PARTS = st.text("abé日 .-", min_size=1, max_size=40)
MEMBERS = st.tuples(
    st.lists(PARTS, min_size=1, max_size=4).map("/".join),
    st.sampled_from(KINDS),
    st.integers(0, 1100),
)


def by_tarfile(content):
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return [
            (each.name, each.isfile() and not each.issparse() and archive.extractfile(each).read())
            for each in archive
            if not each.isdir()
        ]


def by_us(content, position=0):
    return [
        (each.name, each.is_file and content[each.start : each.start + each.size])
        for each in headers(io.BytesIO(content), position, len(content))
    ]


@given(
    st.lists(MEMBERS, max_size=5),
    st.sampled_from([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_it_lists_what_tarfile_does_from_any_member_on(members, form):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=form, pax_headers={"a": "b"}) as archive:
        for name, kind, size in members:
            header = tarfile.TarInfo(name)
            header.type, header.linkname = kind, "t" * (size // 11)
            header.size, header.mtime = size * (kind == tarfile.REGTYPE), 1.5
            try:
                archive.addfile(header, io.BytesIO(bytes([size % 256]) * size))
            except ValueError:  # The name is too long for ustar.
                continue
        archive.addfile(tarfile.TarInfo("last"))
    content = stream.getvalue()
    expected = by_tarfile(content)
    assert by_us(content) == expected
    for index, header in enumerate(list(headers(io.BytesIO(content)))):
        assert by_us(content, header.position) == expected[index:]


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_member_of_over_8_gib(form):
    header = tarfile.TarInfo("large")
    header.size = 2**34 + 1
    assert next(headers(io.BytesIO(header.tobuf(form)))).size == 2**34 + 1


@pytest.mark.skipif(shutil.which("tar") is None, reason="needs the tar program")
@pytest.mark.parametrize("form", ["gnu", "posix"])
def test_gnu_tars_sparse_files_are_passed(tmp_path, form):
    with (tmp_path / "holes").open("wb") as stream:
        for start in range(0, 2**22, 2**17):
            stream.seek(start)
            stream.write(b"x")
    (tmp_path / "after").write_bytes(b"content")
    command = ["tar", "cSf", "-", f"--format={form}", "holes", "after"]
    content = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert by_us(content) == by_tarfile(content)
    assert by_us(content)[1] == ("after", b"content")


def test_any_changed_byte_of_a_header_is_noticed():
    whole = tar_bytes([("a.png", b"x")])
    for place in (*range(148), *range(156, 512)):
        content = bytearray(whole)
        content[place] ^= 0x41
        with pytest.raises(ValueError, match="damaged"):
            by_us(bytes(content))


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_long_archive_is_listed_in_stretches_that_change_nothing(tmp_path, monkeypatch, mode):
    (tmp_path / "a.tar").write_bytes(2 * webdataset(textures(7), mode))
    whole = list(open_images(tmp_path).samples())
    monkeypatch.setattr(tar_members, "LISTED_AT_ONCE", 5)
    assert list(open_images(tmp_path).samples()) == whole
    assert [each.id for each in whole[6:8]] == ["a.tar:0006.png", "a.tar:0000.png#2"]
    assert [each.label for each in whole] == 2 * list("0120120")
