"""The fuzzer's targets, on seeded changes to their seeds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.fuzzing.targets import TARGETS

TELLING = [b"", b"\0", b"\xff" * 4, b"\x7f\xff\xff\xff", b"-1", b"9" * 12, b"\n", b'"', b".", b","]
EDITS = st.tuples(
    st.floats(0, 1), st.integers(0, 4), st.sampled_from(TELLING) | st.binary(max_size=4)
)


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_are_sound(tmp_path, name):
    for seed in TARGETS[name].seeds:
        TARGETS[name].run(tmp_path, seed)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150)
@given(st.data(), st.lists(EDITS, max_size=4), st.booleans())
def test_damage_is_refused_or_harmless(tmp_path_factory, name, data, edits, keeps_length):
    content = bytearray(data.draw(st.sampled_from(TARGETS[name].seeds)))
    for place, removed, added in edits:
        start = int(place**2 * len(content))  # Headers come first.
        content[start : start + (len(added) if keeps_length else removed)] = added
    (folder := tmp_path_factory.getbasetemp() / f"fuzz-{name}").mkdir(exist_ok=True)
    TARGETS[name].attempt(folder, bytes(content))
