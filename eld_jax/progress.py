"""Progress on standard error: a bar on a terminal or in a notebook, or else a line a minute."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    Task,
    TextColumn,
    TimeRemainingColumn,
)
from rich.text import Text

log = logging.getLogger(__name__)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Nobody is listening, and the work goes on. Rich would end the program."""
        self.quiet = True


console = _Console(stderr=True, markup=False, emoji=False, highlight=False)

_SECONDS_PER_LINE = 60


def inert(text: str) -> str:
    """One line that cannot drive the terminal, whatever a file was named."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class Advance(Protocol):
    def __call__(self, count: int, note: str = "") -> None: ...


class _Rate(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(f"{task.speed or 0:,.0f} {task.fields['unit']}/s {task.fields['note']}")


class _Lines:
    def __init__(self, title: str, total: int | None, unit: str):
        self._title, self._unit = title, unit
        self._of = "" if total is None else f" of {total:,}"
        self._done = self._done_before = 0
        self._since = time.monotonic()

    def __call__(self, count: int, note: str = "") -> None:
        self._done += count
        if (seconds := time.monotonic() - self._since) >= _SECONDS_PER_LINE:
            rate = (self._done - self._done_before) / seconds
            line = f"{self._done:,}{self._of}, {rate:,.0f} {self._unit}/s {note}"
            log.info("%s: %s", self._title, line.rstrip())
            self._since, self._done_before = time.monotonic(), self._done


@contextmanager
def track(
    title: str, total: int | None, *, unit: str = "images", show: bool = True
) -> Iterator[Advance]:
    if not show:
        yield lambda count, note="": None
        return
    if not (console.is_terminal or console.is_jupyter):
        yield _Lines(title, total, unit)
        return
    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), _Rate())
    name = TextColumn("{task.description}", markup=False)
    with Progress(name, *columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(inert(title), total=total, unit=unit, note="")
        yield lambda count, note="": bar.update(task, advance=count, note=note)
