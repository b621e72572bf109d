"""Copy a selection's images, captions and labels to a training set.

The samples are first gathered, source by source, and then written shard by shard in a shuffled
order. Files are named by number. Of a user's text only labels reach a path, and those are quoted.
"""

from eld_jax.curation.export.options import ExportOptions
from eld_jax.curation.export.run import export_selection, exporting

__all__ = ["ExportOptions", "export_selection", "exporting"]
