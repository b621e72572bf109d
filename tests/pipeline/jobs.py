import pyarrow.parquet as pq

# `eld`, with a part for every batch, and slow enough to be caught between any two.
SLOW_ELD = """
import time
from eld_jax.cli.main import main
from eld_jax.pipeline import writer
writer.ROWS_PER_PART, add = 1, writer.PartWriter.add
writer.PartWriter.add = lambda *arguments: (add(*arguments), time.sleep(0.02))
main()
"""


def rows(path):
    """But for the mark, which differs between copies of one file."""
    return pq.read_table(path).drop_columns("file_mark").sort_by("id").to_pylist()
