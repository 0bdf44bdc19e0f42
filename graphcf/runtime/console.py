"""Progress bars and log lines, on standard error."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_is_terminal_shared = False


class _ConsoleHandler(logging.Handler):
    """Prints above a live progress bar instead of overwriting it."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(self.format(record))


def enable_logging(prefix: str = "") -> None:
    """Print the project's log lines. The commands call this, and the Python API does not.

    Args:
        prefix: Starts each line. It means that other jobs share the terminal, so no bar is drawn.
    """
    global _is_terminal_shared
    _is_terminal_shared = bool(prefix)
    handler = _ConsoleHandler()
    handler.setFormatter(logging.Formatter(prefix + "%(message)s"))
    for package in ("graphcf", "lora_ncl", "itemgraph2vec"):
        logger = logging.getLogger(package)
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(logging.INFO)


@contextmanager
def show_progress(
    name: str, total: float | None, completed: int = 0
) -> Iterator[Callable[[float], None]]:
    """Draw a bar from `completed` to `total` on a terminal. Yields a function that advances it."""
    columns = [
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    ]
    if total:
        columns += [TextColumn("elapsed,"), TimeRemainingColumn(), TextColumn("left")]
    is_disabled = _is_terminal_shared or not (console.is_terminal or console.is_jupyter)
    with Progress(
        *columns, console=console, transient=True, disable=is_disabled, refresh_per_second=4
    ) as progress:
        task = progress.add_task(name, total=total, completed=completed)
        yield lambda amount: progress.advance(task, amount)
