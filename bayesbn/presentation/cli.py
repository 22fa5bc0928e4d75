"""The ``bayesbn`` command: its subcommands, and how it shows errors and warnings."""

import io
import os
import sys
import warnings
from typing import Annotated

from typer import Option, Typer

import bayesbn as bbn
from bayesbn.collector import sparing_imports
from bayesbn.errors import BayesBNError
from bayesbn.presentation.commands import effects, fitting, learning, questions

app = Typer(
    help="Fit, compare and query fully Bayesian networks.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (fitting, learning, questions, effects):
    app.add_typer(commands.app)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"bayesbn {bbn.__version__}")
        raise SystemExit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command, with one message and no traceback for whatever the user can cause."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the terminal cannot show must not cost the user a finished fit's output.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Idle BLAS threads would spin for longer than a short command works.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    try:
        with sparing_imports():
            app()
    except BayesBNError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Take fewer draws or rows, or simplify the model.")
