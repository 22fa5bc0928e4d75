"""Running many independent tasks, here or on an executor."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import partial
from itertools import chain, islice

import numpy as np
from threadpoolctl import threadpool_limits

from bayesbn.arrays import Array
from bayesbn.errors import ModelError
from bayesbn.progress import once_slow, progress_bar

_MOST_THREADS = 6
# Each of these holds a large chunk of rows by draws.
_MOST_STREAMS = 4
# For shorter rows, handing the GIL over takes as long as the kernel does.
_SHORT_ROW = 100
_lock, _limits, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread while any thread is inside.

    The matrices are small, BLAS threads that spin between calls would starve the chains, and
    their number would change the rounding and so the draws.
    """
    global _users
    with _lock:
        if not _users:
            _limits.enter_context(threadpool_limits(1, "blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limits.close()


def available_cores() -> int:
    """Count the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Threads(ThreadPoolExecutor):
    """A pool whose tasks handle NumPy's errors as their caller does, and stop when it fails."""

    def submit[**P, T](
        self, function: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs
    ) -> Future[T]:
        """Run a task in a copy of the caller's context."""
        return super().submit(copy_context().run, partial(function, *arguments, **keywords))

    def __exit__(self, *error: object) -> None:
        self.shutdown(cancel_futures=True)


def in_threads[S, T](work: Callable[[S], T], items: Sequence[S], stage: str) -> list[T]:
    """Do array work, which lets go of the GIL, on all cores. Progress shows once it is slow."""
    if len(items) == 1:
        return [work(items[0])]
    # Past a few threads, the time that each holds the GIL adds up to all there is.
    with one_blas_thread(), Threads(min(available_cores(), _MOST_THREADS)) as pool:
        results = enumerate(pool.map(work, items), 1)
        return [own for _, own in once_slow(results, stage, lambda own: own[0] / len(items))]


def by_row(function: Callable[[Array], Array], rows: Array, width: int, cores: int) -> Array:
    """Stack a kernel's results for the rows of an array, on some cores."""
    found, cores = np.empty((len(rows), width)), cores if width > _SHORT_ROW else 1

    def fill(first: int) -> None:
        for row in range(first, len(rows), cores):
            found[row] = function(rows[row])

    with Threads(cores) as pool:
        list(pool.map(fill, range(cores)))
    return found


def streamed[S, T](work: Callable[[S], T], items: Iterable[S]) -> Iterator[T]:
    """Yield the results of such work in order, with no more under way than there are threads."""
    items, threads = iter(items), min(available_cores(), _MOST_STREAMS)
    first = deque(islice(items, 2 * (threads > 1)))
    if len(first) < 2:
        yield from map(work, chain(first, items))
        return
    with one_blas_thread(), Threads(threads) as pool:
        futures = deque(pool.submit(work, first.popleft()) for _ in range(2))
        for item in items:
            futures.append(pool.submit(work, item))
            if len(futures) > threads:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


def run_all[T](
    tasks: Sequence[Callable[[], T]],
    executor: Executor | None = None,
    progressbar: bool = False,
    stage: str = "Fitting",
) -> list[T]:
    """Run picklable tasks, which carry their own seeds, and return their results in order."""
    if executor is not None and not hasattr(executor, "submit"):
        raise ModelError(f"executor must be a concurrent.futures.Executor, not {executor!r}.")
    futures = [] if executor is None else [executor.submit(task) for task in tasks]
    results: list[T] = []
    try:
        with progress_bar(progressbar and bool(tasks)) as advance:
            report = advance(stage)
            for done, task in enumerate(tasks):
                report(done / len(tasks), f"{done} of {len(tasks)}")
                results.append(futures[done].result() if futures else task())
            report(1, f"{len(tasks)} of {len(tasks)}")
    finally:
        for future in futures[len(results) :]:
            future.cancel()
    return results
