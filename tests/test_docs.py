"""The code in the README, the docs and the docstrings runs, and the layers hold."""

import ast
import doctest
import importlib
import re
from pathlib import Path

import pytest
import run_examples

import bayesbn as bbn
from bayesbn import limits

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [page for page in PAGES if run_examples.has_examples(page)]
LAYERS = """families spec datasets data terms model inference engine pymc io causal posterior
criticism fitting comparison learning"""


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda p: p.name)
def test_examples_of_a_page_run(page):
    _, figures = run_examples.run(page)
    assert [path.name for path in figures if not path.is_file()] == []


def test_every_figure_is_shown_and_every_lesson_links_to_real_pages():
    shown = "".join(page.read_text("utf-8") for page in PAGES)
    assert [p.name for p in (ROOT / "docs/figures").iterdir() if f"/{p.name})" not in shown] == []
    for path in [ROOT / "README.md", *(ROOT / "notebooks").glob("*.ipynb")]:
        links = re.findall(r"\]\(([\w./-]+)[#)]", path.read_text("utf-8"))
        assert [link for link in links if not (path.parent / link).exists()] == []


@pytest.mark.parametrize("module", ["spec.network", "posterior.known", "families.family"])
def test_examples_in_docstrings(module):
    result = doctest.testmod(importlib.import_module(f"bayesbn.{module}"))
    assert (result.failed, result.attempted > 0) == (0, True)


def test_reference_lists_every_public_name():
    listed = re.findall(
        r"^::: bayesbn\.(\w+)", (ROOT / "docs" / "api.md").read_text("utf-8"), re.MULTILINE
    )
    assert sorted(listed) == sorted(bbn.__all__)


def test_every_limit_is_stated():
    page = (ROOT / "docs" / "limits.md").read_text("utf-8").replace(" MB", " million")
    units = {"FIT_BYTES": "| {:.0f} GB,".format, "FIT_SECONDS": "| {:.0f} hours |".format}
    for name, value in vars(limits).items():
        if name in units:
            assert units[name](value / (1e9 if name == "FIT_BYTES" else 3600)) in page
        elif name.isupper():
            assert (f"| {value // 10**6} million |" if value >= 10**6 else f"| {value:,} |") in page


def test_imports_run_one_way():
    rank = {layer: i for i, layer in enumerate([*LAYERS.split(), "presentation"])}
    for path in (ROOT / "bayesbn").rglob("*.py"):
        layer = path.relative_to(ROOT / "bayesbn").parts[0]
        own = rank.get(layer, len(rank) if path.stem == "__main__" else -1)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith("bayesbn."):
                assert rank.get(node.module.split(".")[1], -1) <= own, f"{path.name}: {node.module}"
