"""Every command and public call on a small and a large input, to show where the worst gap is."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.processes import ELD, ELD_TRAIN, Version
from experiments.stand_ins import write_random_resnet

_CALLS = Path(__file__).with_name("calls.py")
_TINY_FLOW = "--model", "bfn-continuous", "--steps", 2, "--size", 16, "--set", "model.widths=8"


class Size(NamedTuple):
    images: int
    rows: int


def commands(inputs: Inputs, size: Size, resnet: Path, flow: Path) -> dict[str, list[object]]:
    """`OUT` stands for a new path."""
    images, count = inputs.jpegs("small", size.images), size.images
    table = inputs.table(size.rows, (8, 10))
    return {
        "demo": ["demo", "-n", count // 5],
        "inspect": ["inspect", images],
        "score": ["score", images, "-o", "OUT"],
        "compare": ["compare", images],
        "compare --by label": ["compare", table, "--by", "label"],
        "compare --report": ["compare", images, "--report", "OUT.html"],
        "compare --content": ["compare", images, "--reference", images, "--encoder", resnet],
        "duplicates": ["duplicates", images],
        "select": ["select", table, "-n", size.rows // 10, "-o", "OUT.csv"],
        "select --export": ["select", images, "-n", count // 2, "-o", "OUT.csv", "--export", "OUT"],
        "mix": ["mix", table, "--by", "shard"],
        "features": ["features", images, "--reference", images, "--resnet", resnet],
        "generate": ["generate", "dead-leaves", "-n", count, "-o", "OUT"],
        "sample": ["sample", flow, "-n", count // 10, "--steps", 10, "-o", "OUT"],
        "export": ["export", "-o", "OUT"],
        "scorers": ["scorers"],
    }


@dataclass(frozen=True)
class Survey:
    inputs: Inputs
    versions: list[Version]
    sizes: list[Size]

    def run(self) -> None:
        resnet = self.inputs.work / "resnet"
        resnet.mkdir(parents=True, exist_ok=True)
        write_random_resnet(resnet)
        # The oldest version writes what all of them open.
        data, flow = self.inputs.jpegs("small", self.sizes[0].images), self.inputs.work / "flow"
        if not (flow / "scorer.json").exists():
            self.versions[-1].python(ELD_TRAIN, data, "-o", flow, *_TINY_FLOW)
        columns = [self._column(size, resnet, flow) for size in self.sizes]
        headers = (f"{size.images:,} images or {size.rows:,} rows" for size in self.sizes)
        print("\nSeconds: ours, the release's, and their ratio. A call's first use is in brackets.")
        print(f"\n| Work | {' | '.join(headers)} |\n|---|{'---|' * len(columns)}")
        for name in columns[0]:
            print(f"| `{name}` | {' | '.join(column[name] for column in columns)} |")

    def _column(self, size: Size, resnet: Path, flow: Path) -> dict[str, str]:
        def whole(program: str, arguments: list[object]) -> str:
            def seconds(version: Version) -> float:
                out = str(version.output)
                given = (out + a[3:] if a[:3] == "OUT" else a for a in map(str, arguments))
                return version.python(program, *given).seconds

            is_new = any(each in arguments for each in ("inspect", "duplicates", "--encoder"))
            return _cell([seconds(each) for each in self.versions[: 1 if is_new else None]])

        images = self.inputs.jpegs("small", size.images)
        named = commands(self.inputs, size, resnet, flow)
        cells = {f"eld {name}": whole(ELD, arguments) for name, arguments in named.items()}
        cells["eld-train --steps 100"] = whole(ELD_TRAIN, [images, "-o", "OUT", "--steps", 100])
        timed = [
            json.loads(
                each.python(_CALLS.read_text(), images, *size, resnet, flow, each.output).output
            )
            for each in self.versions
        ]
        for name in timed[0]:
            first, second = zip(*(each[name] for each in timed if name in each), strict=True)
            cells[name] = f"{_cell(second)} ({_cell(first)})"
        return cells


def _cell(seconds: Iterable[float]) -> str:
    ours, *release = seconds
    return f"{ours:.2g}" + "".join(f", {each:.2g}, {each / ours:.1f}x" for each in release)
