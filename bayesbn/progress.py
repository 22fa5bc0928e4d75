"""Showing progress on standard error."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

type Report = Callable[[float, str], None]
type Advance = Callable[[str], Report]

# In seconds.
_PATIENCE = 2.0


@contextmanager
def progress_bar(show: bool) -> Iterator[Advance]:
    """Yield a function that starts a stage, and returns one that takes (share done, remark)."""
    if not show:
        yield lambda stage: lambda done, remark: None
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
        task = bar.add_task("", total=None, remark="")

        def report(done: float, remark: str) -> None:
            # Short of the total, which would stop the clock.
            bar.update(task, total=1, completed=min(done, 0.999), remark=remark)

        def advance(stage: str) -> Report:
            bar.update(task, description=stage)
            return report

        yield advance
        bar.update(task, description="Done", total=1, completed=1)


def once_slow[T](items: Iterable[T], stage: str, done: Callable[[T], float]) -> Iterator[T]:
    """Yield items, and show progress once they have taken a while, if anyone is there to see it."""
    console, start = Console(stderr=True), time.monotonic()
    with ExitStack() as stack:
        report = None
        for item in items:
            yield item
            slow = time.monotonic() - start > _PATIENCE
            if report is None and slow and (console.is_terminal or console.is_jupyter):
                report = stack.enter_context(progress_bar(True))(stage)
            if report is not None:
                report(done(item), "")
