"""The notice that kernels are compiling."""

import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

import bayesbn as bbn
from bayesbn import progress
from bayesbn.presentation.arguments import Quiet

NOTICE = "Compiling once for this machine"


@pytest.fixture
def compile_two(monkeypatch):
    """Give what stands for compiling a kernel and its callee. It ends when a notice is due."""
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    notice, watch, started = progress._Notice(), progress._Notice._watch, threading.Event()

    class Finished:
        """An event that lets the watcher show the notice once."""

        def wait(self, seconds):
            return seconds > 0

    def once(self, origin, finished):
        started.wait()
        watch(self, origin, Finished())

    monkeypatch.setattr(progress._Notice, "_watch", once)

    def run():
        with notice(), notice():
            started.set()

    return run


@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize("in_worker", [True, False])
def test_progressbar_decides_in_any_thread(compile_two, capsys, shown, in_worker):
    @progress.heeds_progressbar
    def inside(progressbar=True):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(compile_two).result() if in_worker else compile_two()

    @progress.heeds_progressbar
    def outside(progressbar=True):
        inside(not progressbar)

    outside(progressbar=shown)
    assert capsys.readouterr() == ("", f"{NOTICE}: kernel 2, 0 s\n" * shown)


def test_lines_repeat_with_the_time(capsys):
    notice = progress._Notice()
    for seconds in range(2, 14):
        notice._print(seconds)
    assert [line.split()[-2] for line in capsys.readouterr().err.splitlines()] == ["2", "7", "12"]


def test_on_a_terminal_it_is_a_row_of_the_running_bar(monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1"}.items():
        monkeypatch.setenv(name, value)
    with progress.progress_bar(True) as advance:
        advance("Sampling")
        (bar,) = progress._bars
        with progress._Notice()._display():
            assert [task.description for task in bar.tasks] == ["Sampling", NOTICE]
        assert [task.description for task in bar.tasks] == ["Sampling"]


@pytest.mark.parametrize("options", [[], ["--quiet"]])
def test_quiet_holds_for_a_whole_command(compile_two, options):
    app = typer.Typer()

    @app.command()
    def command(quiet: Quiet = False):
        compile_two()

    assert (NOTICE in CliRunner().invoke(app, options).stderr) == (not options)
    assert not progress._wishes


def test_every_public_progressbar_is_heeded():
    public = [getattr(bbn, name) for name in bbn.__all__]
    for kind in filter(inspect.isclass, list(public)):
        public += [own for name, own in inspect.getmembers(kind) if not name.startswith("_")]
    functions = filter(inspect.isfunction, public)
    takers = [own for own in functions if "progressbar" in inspect.signature(own).parameters]
    assert bbn.fit in takers
    assert [own.__name__ for own in takers if own.__code__.co_name != "heeding"] == []


def test_a_log_gets_a_line_now_and_then(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    clock = SimpleNamespace(monotonic=lambda: seconds)
    monkeypatch.setattr(progress, "time", clock)
    seconds = 0
    with progress.progress_bar(True) as advance:
        report = advance("Sampling")
        for seconds in range(12):
            report(seconds / 20, "[b]")
        assert capsys.readouterr().err == "Sampling: 25% [b]\nSampling: 50% [b]\n"


def test_slow_items_are_counted_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setattr(progress, "_PATIENCE", -1)
    shares = [
        [bar.tasks[0].completed for bar in progress._bars] for _ in progress.counting("abcd", "")
    ]
    assert shares == [[], [0.25], [0.5], [0.75]]
    assert not progress._bars
