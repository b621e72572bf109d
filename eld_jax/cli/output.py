"""How a command ends: its result, its report, and its exit status."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eld_jax.cli import flags
from eld_jax.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Output:
    as_json: flags.Json = False
    report: flags.Report = None

    def __post_init__(self) -> None:
        """Before any work is done."""
        if self.report is not None:
            from eld_jax.report.page import check_report_path

            check_report_path(self.report)

    def finish(
        self, result: Any, in_words: Callable[[Any], None], seed: int, failures: Iterable[str]
    ) -> None:
        """The report comes first, as nobody may be reading what is printed."""
        self.write_report(result, seed)
        self.print(result, in_words, failures)

    def write_report(
        self, result: Any, seed: int, place: Callable[[str], str | Path] = str
    ) -> None:
        if self.report is not None:
            from eld_jax.report.page import write_report

            write_report(result, place(self.report), seed=seed)

    def print(self, result: Any, in_words: Callable[[Any], None], failures: Iterable[str]) -> None:
        """Then fail if too many images were skipped."""
        from eld_jax.report.terminal import print_json

        (print_json if self.as_json else in_words)(result)
        if self.report is not None:
            log.info("The report is %s", self.report)
        if messages := dict.fromkeys(failures):
            raise InputError("; ".join(messages))
