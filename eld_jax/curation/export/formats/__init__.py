"""One file for each format of an export."""

from eld_jax.curation.export.formats.arrayrecord import ArrayRecord
from eld_jax.curation.export.formats.base import Format
from eld_jax.curation.export.formats.folder import Folder
from eld_jax.curation.export.formats.parquet import Parquet
from eld_jax.curation.export.formats.webdataset import WebDataset
from eld_jax.options import ExportFormat

FORMATS: dict[ExportFormat, type[Format]] = {
    "folder": Folder,
    "webdataset": WebDataset,
    "parquet": Parquet,
    "arrayrecord": ArrayRecord,
}
