"""Tables and JSON on standard output."""

import dataclasses
import json
import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from eld_jax.progress import inert
from eld_jax.scorers.listing import Listing
from eld_jax.scoring.comparison import Comparison
from eld_jax.stats.summary import BAND_EDGES


def print_json(rows: Sequence[Comparison]) -> None:
    def record(row: Comparison) -> dict[str, object]:
        fields = dataclasses.asdict(row)
        del fields["failures"]
        if not math.isfinite(row.spread_ratio):  # The reference is constant.
            fields["spread_ratio"] = None
        return fields

    print(json.dumps([record(row) for row in rows], indent=2))


def print_comparisons(rows: Sequence[Comparison]) -> None:
    units = {row.unit for row in rows}

    def amount(value: float, row: Comparison, sign: str = "") -> str:
        text = f"{value:{sign}.2f}" if 0.01 <= abs(value) < 1e6 else f"{value:{sign}.2g}"
        return text if len(units) == 1 else f"{text} {row.unit}"

    _print_table(
        ["set", "n", "pELD", "95% interval", "floor", "regime"],
        (
            [
                row.name,
                f"{row.n:,}",
                f"{row.peld:.3f}",
                "{:.3f}-{:.3f}".format(*row.peld_interval),
                f"{row.peld_floor:.3f}",
                row.regime,
            ]
            for row in rows
        ),
        left=(0, 5),
    )
    print()
    bands = list(pairwise(BAND_EDGES))
    _print_table(
        ["set", "ELD", "shift", "spread", "dups", *(f"{low}-{high}" for low, high in bands)],
        (
            [
                row.name,
                amount(row.eld, row),
                amount(row.shift, row, "+"),
                f"{row.spread_ratio:.2f}",
                "-" if row.duplicates is None else f"{row.duplicates:,}",
                *(f"{mass:.0%}" for mass in row.band_mass),
            ]
            for row in rows
        ),
    )
    unit = f"ELD and shift are in {inert(rows[0].unit)}. " if len(units) == 1 else ""
    unit = unit.replace("in score.", "in the scores' own unit.")
    ideal = ", ".join(f"{high - low}%" for low, high in bands)
    print(f"\nThe reference has {rows[0].n_reference:,} energies. {unit}".rstrip())
    print("The last five columns are its percentile bands, from smooth to noisy;")
    print(f"a matched set has about {ideal} in them.")
    whole_sets = ((row.name.removesuffix(f"/{row.subset}"), row.skipped) for row in rows)
    for name, skipped in dict.fromkeys(each for each in whole_sets if each[1]):
        print(f"{inert(name)}: {skipped:,} unreadable image(s) or damaged shard(s) skipped.")


def print_scorers(scorers: Iterable[Listing]) -> None:
    _print_table(
        ["name", "input", "GFLOP/image", "reference", "weights"],
        (
            [s.name, str(s.preprocessing), f"{s.flops / 1e9:.2f}", s.reference, s.weights]
            for s in scorers
        ),
        left=(0, 1, 3, 4),
    )


def _print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)
) -> None:
    """Never cut to the terminal's width: a wrapped line is better than a shortened number."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, header in enumerate(headers):
        table.add_column(header, justify="left" if index in left else "right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(inert(cell)) for cell in row))
    Console(width=10_000, highlight=False).print(table)
