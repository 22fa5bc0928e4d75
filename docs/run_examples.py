"""Run the examples of manual pages and write their outputs and pictures back.

A page's blocks run in order, in an empty folder:

- ``python`` blocks share their variables.
- ``bash`` blocks are run by the shell. ``sh`` blocks, for installing and serving, are not run.
- A block with ``title="name"`` is written to a file of that name.

A ``text`` block straight after an example holds what it prints. If that block ends in ``...``, it
keeps its length. An image straight after an example is the figure on the example's last line.
"""

import argparse
import ast
import contextlib
import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

_BLOCK = re.compile(
    r'^```(?P<language>\w+)(?: title="(?P<file>[^"]+)")?\n(?P<code>.*?)^```\n'
    r"(?:\n```text\n(?P<shown>.*?)^```\n)?"
    r"(?:\n!\[[^\]]*\]\((?P<picture>[^)]+)\))?",
    re.DOTALL | re.MULTILINE,
)
_DPI = 150


def has_examples(page: Path) -> bool:
    """Tell whether a page has anything to run."""
    blocks = _BLOCK.finditer(page.read_text("utf-8"))
    return any(block["language"] in ("python", "bash") for block in blocks)


def run(page: Path) -> tuple[str, dict[Path, Figure]]:
    """Give a page's text with fresh outputs, and its figures by their files."""
    page, variables, figures = page.resolve(), {}, {}

    def refreshed(block: re.Match[str]) -> str:
        if block["file"]:
            Path(block["file"]).write_text(block["code"], "utf-8")
        if block["file"] or block["language"] not in ("python", "bash"):
            return block[0]
        if block["language"] == "bash":
            printed = _run_shell(block["code"])
        else:
            line = block.string.count("\n", 0, block.start("code"))
            printed, value = _run_python("\n" * line + block["code"], page, variables)
            if block["picture"]:
                figures[page.parent / block["picture"]] = _figure(value, block["picture"])
        if block["shown"] is None:
            return block[0]
        start, end = (at - block.start() for at in block.span("shown"))
        return block[0][:start] + _as_shown(printed, block["shown"], block["code"]) + block[0][end:]

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return _BLOCK.sub(refreshed, page.read_text("utf-8")), figures


def _run_python(code: str, page: Path, variables: dict[str, Any]) -> tuple[str, Any]:
    tree, value = ast.parse(code), None
    last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(tree, page, "exec"), variables)
        if last:
            value = eval(compile(ast.Expression(last.value), page, "eval"), variables)
    return printed.getvalue(), value


def _run_shell(code: str) -> str:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command, environment = ["bash", "-ec", code], os.environ | {"PATH": path}
    return subprocess.check_output(command, env=environment, encoding="utf-8")


def _figure(value: Any, name: str) -> Figure:
    figure = value.get_viz("figure") if hasattr(value, "get_viz") else value
    if not isinstance(figure, Figure):
        raise ValueError(f"The example before {name} does not end in a figure.")
    return figure


def _as_shown(printed: str, before: str, code: str) -> str:
    lines, old = [line.rstrip() for line in printed.rstrip().splitlines()], before.splitlines()
    if not lines:
        raise ValueError(f"An output is shown for an example that prints nothing:\n{code}")
    if old[-1:] == ["..."] and len(lines) >= len(old):
        lines = [*lines[: len(old) - 1], "..."]
    return "\n".join(lines) + "\n"


def with_palette(png: bytes) -> bytes:
    """Store a plot in 256 colours, which takes a third of the room and looks the same."""
    image, smaller = Image.open(io.BytesIO(png)).convert("RGB"), io.BytesIO()
    image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        smaller, "png", optimize=True
    )
    return smaller.getvalue()


def main() -> None:
    """Refresh the pages named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path)
    for page in parser.parse_args().pages:
        text, figures = run(page)
        page.write_text(text, "utf-8")
        for path, figure in figures.items():
            png = io.BytesIO()
            figure.savefig(png, format="png", dpi=_DPI, bbox_inches="tight")
            path.write_bytes(with_palette(png.getvalue()))
        print(f"{page}: refreshed, with {len(figures)} figures")


if __name__ == "__main__":
    main()
