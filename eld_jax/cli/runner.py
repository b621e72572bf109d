"""What `eld` and `eld-train` share: notices and errors as single lines on standard error."""

import logging
import sys
import warnings
from collections.abc import Iterable
from typing import Any

import typer

from eld_jax.errors import InputError
from eld_jax.progress import console, inert


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "notice: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + inert(record.getMessage()), soft_wrap=True)


_notices = _Notices()


def make_app(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def join_hosts(detect: bool, coordinator: str | None, count: int | None, index: int | None) -> None:
    """Only when asked, as looking for a cluster may query the network."""
    if detect or (coordinator, count, index) != (None, None, None):
        from eld_jax import hosts

        hosts.join(coordinator, count, index)


def check_report(report: str | None) -> None:
    """Before any work is done."""
    if report is not None:
        from eld_jax.report.page import check_report_path

        check_report_path(report)


def finish(result: Any, report: str | None, seed: int, failures: Iterable[str]) -> None:
    """Write the report. Then fail if too many images were skipped."""
    if report is not None:
        from eld_jax.report.page import write_report

        write_report(result, report, seed=seed)
        logging.getLogger(__name__).info("The report is %s", report)
    if messages := dict.fromkeys(failures):
        raise InputError("; ".join(messages))


def run(app: typer.Typer, name: str) -> None:
    for package in ("eld_jax", "train_scorer"):
        logger = logging.getLogger(package)
        logger.addHandler(_notices)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    # Pillow remarks on odd metadata. An image that cannot be used is reported as skipped.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    try:
        app(prog_name=name)
    except (InputError, OSError) as error:
        console.print(f"error: {inert(str(error))}", soft_wrap=True)
        sys.exit(1)
