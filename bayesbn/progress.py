"""Showing progress on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

type Report = Callable[[float, str], None]
type Advance = Callable[[str], Report]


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
