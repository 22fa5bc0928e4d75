"""Showing progress on standard error."""

import inspect
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

type Report = Callable[[float, str], None]
type Advance = Callable[[str], Report]

# In seconds.
_PATIENCE, _TICK, _BETWEEN_LINES = 2.0, 0.25, 5.0
_COMPILING = "Compiling once for this machine"

_bars: list["Progress"] = []
# By thread, whether its outermost call was asked to show progress.
_wishes: dict[int, bool] = {}


def _console() -> "Console":
    from rich.console import Console

    return Console(stderr=True)


def _is_watched(console: "Console") -> bool:
    return console.is_terminal or console.is_jupyter


def _bar(transient: bool = False) -> "Progress":
    from rich import progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[remark]}", markup=False),
    )
    return progress.Progress(
        *columns, console=_console(), refresh_per_second=4, transient=transient
    )


def silent(stage: str) -> Report:
    """Start a stage whose progress is not shown."""
    return lambda done, remark: None


@contextmanager
def progress_bar(show: bool) -> Iterator[Advance]:
    """Yield a function that starts a stage, and returns one that takes (share done, remark)."""
    if not show:
        yield silent
        return
    with _bar() as bar:
        task, next_line = bar.add_task("", total=None, remark=""), time.monotonic() + _BETWEEN_LINES

        def report(done: float, remark: str) -> None:
            # Short of the total, which would stop the clock.
            bar.update(task, total=1, completed=min(done, 0.999), remark=remark)
            # A file or a pipe would get the bar only when it ends.
            nonlocal next_line
            if not _is_watched(bar.console) and (now := time.monotonic()) >= next_line:
                next_line = now + _BETWEEN_LINES
                line = f"{bar.tasks[0].description}: {done:.0%} {remark}"
                bar.console.out(line.rstrip(), highlight=False)

        def advance(stage: str) -> Report:
            bar.update(task, description=stage)
            return report

        _bars.append(bar)
        try:
            yield advance
        finally:
            _bars.remove(bar)
        bar.update(task, description="Done", total=1, completed=1)


def once_slow[T](items: Iterable[T], stage: str, done: Callable[[T], float]) -> Iterator[T]:
    """Yield items, and show progress once they have taken a while, if anyone is there to see it."""
    start, report, slow = time.monotonic(), None, False
    with ExitStack() as stack:
        for item in items:
            yield item
            if (
                not slow
                and (slow := time.monotonic() - start > _PATIENCE)
                and _is_watched(_console())
            ):
                report = stack.enter_context(progress_bar(True))(stage)
            if report is not None:
                report(done(item), "")


def counting[T](items: Collection[T], stage: str) -> Iterator[T]:
    """Do the same for items that take about equally long."""
    counted = once_slow(enumerate(items, 1), stage, lambda own: own[0] / len(items))
    return (item for _, item in counted)


@contextmanager
def showing(progress: bool) -> Iterator[None]:
    """Note whether the user wants to see progress. The outermost call in a thread decides."""
    if (thread := threading.get_ident()) in _wishes:
        yield
        return
    _wishes[thread] = progress
    try:
        yield
    finally:
        del _wishes[thread]


def heeds_progressbar[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Make a function's ``progressbar`` argument hold for any compiling that it causes."""
    signature = inspect.signature(function)

    @wraps(function)
    def heeding(*arguments: P.args, **keywords: P.kwargs) -> T:
        given = dict(zip(signature.parameters, arguments, strict=False)) | keywords
        with showing(bool(given.get("progressbar", signature.parameters["progressbar"].default))):
            return function(*arguments, **keywords)

    return heeding


def _is_quiet() -> bool:
    """Tell whether this thread should say nothing. A worker follows the calls that are running."""
    wishes = dict(_wishes)
    return not _bars and not wishes.get(threading.get_ident(), any(wishes.values()) or not wishes)


class _Notice:
    """Says that kernels are compiling, once they have taken a while in all.

    Numba compiles in one thread at a time, so its lock guards this too.
    """

    def __init__(self) -> None:
        self._busy, self._n_kernels, self._spent, self._next_line = False, 0, 0.0, 0.0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Wrap the compiling of one kernel, which may be inside that of its caller."""
        self._n_kernels += 1
        if self._busy or _is_quiet():
            yield
            return
        origin, finished = time.monotonic() - self._spent, threading.Event()
        watcher = threading.Thread(target=self._watch, args=(origin, finished), daemon=True)
        watcher.start()
        try:
            self._busy = True
            yield
        finally:
            self._busy, self._spent = False, time.monotonic() - origin
            finished.set()
            watcher.join()

    def _watch(self, origin: float, finished: threading.Event) -> None:
        if finished.wait(max(origin + _PATIENCE - time.monotonic(), 0)):
            return
        # A closed stream is no reason to fail.
        with suppress(OSError, ValueError), self._display() as show:
            while True:
                show(time.monotonic() - origin)
                if finished.wait(_TICK):
                    return

    @contextmanager
    def _display(self) -> Iterator[Callable[[float], None]]:
        """Yield what shows the time so far: a row of a bar on a terminal, and lines elsewhere."""
        console = _console()
        if not console.is_interactive or console.is_jupyter:
            yield self._print
            return
        with ExitStack() as stack:
            bar = next(reversed(_bars), None) or stack.enter_context(_bar(transient=True))
            task = bar.add_task(_COMPILING, total=None, remark="")
            stack.callback(bar.remove_task, task)
            # The clock runs on from the kernels before.
            own = next(own for own in bar.tasks if own.id == task)
            own.start_time = bar.get_time() - max(self._spent, _PATIENCE)
            yield lambda seconds: bar.update(task, remark=f"kernel {self._n_kernels}")

    def _print(self, seconds: float) -> None:
        if seconds >= self._next_line and sys.stderr is not None:
            self._next_line = seconds + _BETWEEN_LINES
            line = f"{_COMPILING}: kernel {self._n_kernels}, {seconds:.0f} s"
            print(line, file=sys.stderr, flush=True)


compiling = _Notice()
