"""Execute the notebooks, each in a fresh kernel, and fail if any cell raises an error."""

import argparse
import base64
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

sys.path.append(str(Path(__file__).parents[1] / "docs"))
from run_examples import with_palette

SECONDS_PER_CELL = 900


def execute(path: Path) -> nbformat.NotebookNode:
    """Run a notebook in an empty folder, and return it with its new outputs."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(
            notebook,
            kernel_name="python3",
            timeout=SECONDS_PER_CELL,
            record_timing=False,
            coalesce_streams=True,
        ).execute(cwd=folder)
    # Timings and version numbers would change the file even when no output does.
    notebook.metadata.pop("widgets", None)
    notebook.metadata["language_info"] = {"name": "python"}
    for cell in notebook.cells:
        cell.metadata.pop("execution", None)
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if not _is_progress(output)]
        for data in (output.get("data", {}) for output in cell.get("outputs", [])):
            if png := data.get("image/png"):
                data["image/png"] = base64.b64encode(with_palette(base64.b64decode(png))).decode()
    return notebook


def _is_progress(output: nbformat.NotebookNode) -> bool:
    """Tell what a progress bar leaves behind, which depends on how busy the machine was."""
    return output.get("data", {}).get("text/plain", "other").strip() in ("", "Output()")


def passes(path: Path, save: bool) -> bool:
    """Run a notebook, and say how it went."""
    start = time.perf_counter()
    try:
        notebook = execute(path)
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        print(f"{path.name}: failed\n{error}", file=sys.stderr, flush=True)
        return False
    if save:
        nbformat.write(notebook, path)
    print(f"{path.name}: {time.perf_counter() - start:.0f} s", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all of them")
    parser.add_argument("--save", action="store_true", help="write the outputs back")
    arguments = parser.parse_args()
    paths = arguments.notebooks or sorted(Path(__file__).parent.glob("*.ipynb"))
    if not paths:
        parser.error("there are no notebooks to run")
    for path in paths:
        if not path.is_file():
            parser.error(f"there is no notebook at {path}")

    # A notebook keeps one core busy for most of its time.
    with ProcessPoolExecutor(2) as pool:
        return int(not all(list(pool.map(partial(passes, save=arguments.save), paths))))


if __name__ == "__main__":
    sys.exit(main())
