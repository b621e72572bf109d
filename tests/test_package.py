import eld_jax
from tests.helpers import ROOT


def test_every_public_name_resolves_and_is_documented():
    manual = (ROOT / "docs/python.md").read_text()
    for name in eld_jax.__all__:
        assert callable(getattr(eld_jax, name)) or name in ("GENERATORS", "bfn"), name
        assert f"`{name}" in manual or f"`eld_jax.{name}`" in manual, name
