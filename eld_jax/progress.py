"""Progress bars, on standard error, where that is a terminal or a notebook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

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

console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def inert(text: str) -> str:
    """One line that cannot drive the terminal, whatever a file was named."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class _Rate(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(f"{task.speed or 0:,.0f} {task.fields['unit']}/s")


@contextmanager
def track(
    title: str, total: int | None, *, unit: str = "images", show: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar."""
    if not show or not (console.is_terminal or console.is_jupyter):
        yield lambda _: None
        return
    columns = (BarColumn(), MofNCompleteColumn(), _Rate(), TimeRemainingColumn())
    name = TextColumn("{task.description}", markup=False)
    with Progress(name, *columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(inert(title), total=total, unit=unit)
        yield lambda count: bar.advance(task, count)
