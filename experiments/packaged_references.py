"""Write the views of the packaged scorers' references.

python -m experiments.packaged_references ORIGINALS

ORIGINALS holds ImageNet's validation images 1 to 2,500 as they were published. The energies stay
as they are, and the command stops unless these images give them.
"""

import numpy as np
import typer
from msgspec.structs import replace

import eld_jax
from eld_jax.analysis.reading import Reading
from eld_jax.analysis.sets import scored_reference
from eld_jax.files.descriptions import write_json
from eld_jax.measures.scorers import description, packaged
from eld_jax.table.reference import Reference
from eld_jax.table.views import VIEWS


def main(originals: str) -> None:
    for name in packaged.FINGERPRINTS:
        scorer, folder = eld_jax.load_scorer(name, precision="float32"), packaged.folder(name)
        found = scored_reference(scorer, Reading(reference=originals))
        assert scorer.reference is not None
        np.testing.assert_allclose(found.energies, scorer.reference, atol=1)
        names = ["width", "height", "is_bordered", *(VIEWS[each].column for each in found.views)]
        columns = dict(zip(names, found.store.floats(names), strict=True))
        side = int(np.median(np.minimum(columns["width"], columns["height"])))
        kept = Reference(scorer.reference, side, columns)
        stored = kept.write(folder / description.REFERENCE)
        before = description.read_description(folder)
        after = replace(before, reference=stored, format_version=description.FORMAT_VERSION)
        write_json(folder / description.DESCRIPTION, after)


if __name__ == "__main__":
    typer.run(main)
