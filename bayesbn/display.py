"""How objects show themselves in a terminal and in a notebook."""

import re
import textwrap
from collections.abc import Iterator
from html import escape
from typing import Any

import numpy as np
import pandas as pd

WIDTH = 100
# The columns that are in the units of the estimate, and so share their decimals.
_ESTIMATE = re.compile(r"mean|sd|eti[\d.]+_[lu]b")
_FIXED_DECIMALS = {"ess_bulk": 0, "ess_tail": 0, "r_hat": 3, "p_value": 4}
_FIXED_DECIMALS |= {"prior": 3, "likelihood": 3}
_MOST_DECIMALS, _MOST_COLUMNS, _SHORT_TEXT = 6, 30, 30
# An sd that is so small a share of its mean is what rounding left of zero.
_ROUNDING = 1e-13


class Estimates(pd.DataFrame):
    """A table that prints all its columns, with numbers lined up and long texts in full."""

    @property
    def _constructor(self) -> type["Estimates"]:
        return Estimates

    def _left_to_pandas(self) -> bool:
        chosen = pd.get_option("display.float_format") is not None
        return chosen or self.empty or self.shape[1] > _MOST_COLUMNS

    def __repr__(self) -> str:
        if self._left_to_pandas():
            return super().__repr__()
        return text_table(self, pd.get_option("display.max_rows"))

    def _repr_html_(self) -> str | None:
        if self._left_to_pandas() or not pd.get_option("display.notebook_repr_html"):
            return super()._repr_html_()
        return html_table("", self, most=pd.get_option("display.max_rows"))


def counted(count: Any, noun: str) -> str:
    """Give a count with its noun, as in "1 arc" and "1,200 rows"."""
    return f"{count:,} {noun}{'s' * bool(count != 1)}"


def filled(*paragraphs: str) -> str:
    """Put paragraphs on lines of their own, and indent what runs past the width."""
    lines = "\n".join(paragraphs).split("\n")
    return "\n".join(_fill(line) if len(line) > WIDTH else line for line in lines)


def _fill(line: str) -> str:
    indent = " " * (len(line) - len(line.lstrip()) + 2)
    return textwrap.fill(
        line, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def without_noise(sd: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Give 0 for each sd that only rounding made positive."""
    return np.where(sd < _ROUNDING * abs(mean), 0.0, sd)


def _decimals_for(sizes: np.ndarray, digits: int) -> np.ndarray:
    """Give the decimals that show so many significant digits, and none for 0 or NaN."""
    sizes = np.where(np.isfinite(sizes) & (sizes > 0), sizes, 10.0**digits)
    return (digits - 1 - np.floor(np.log10(sizes))).clip(min=0).astype(int)


def _rounded_to(values: np.ndarray) -> int | None:
    """Give the decimals that some numbers were rounded to, if they were."""
    values = values[np.isfinite(values)]
    if (largest := abs(values).max(initial=0)) >= 1e9:
        return None
    for decimals in range(_MOST_DECIMALS + 1):
        if np.allclose(values.round(decimals), values, rtol=1e-14, atol=0):
            return max(decimals, int(largest < 10))
    return None


def _decimals(block: np.ndarray, names: list[str]) -> np.ndarray:
    """Choose each row's decimals for (row, column) numbers that share a unit.

    The largest number gets four digits. Each row needs two digits of its sd, or three of its
    value. All rows get the most that any needs, unless the largest would then have over six.
    """
    fixed, rounded = _FIXED_DECIMALS.get(names[0]), _rounded_to(block)
    if chosen := [own for own in (fixed, rounded) if own is not None]:
        return np.full(len(block), min(chosen))
    sizes = np.where(np.isfinite(block), abs(block), 0).max(axis=1)
    needed = _decimals_for(sizes, 3)
    if "sd" in names:
        sd = block[:, names.index("sd")]
        needed = np.where(sd > 0, _decimals_for(sd, 2), needed)
        # A skewed ratio can have a lower end that is far smaller than its sd.
        least = block.min(axis=1)
        skewed = (least > 0) & (sd > 10 * least) & (sd > 1)
        needed = np.where(skewed, _decimals_for(np.maximum(least, 1e-3), 2), needed)
    top = int(_decimals_for(sizes.max(), 4))
    return np.maximum(needed, max(top, needed.max()) if needed.max() <= top + 2 else top)


def _written(value: float, decimals: int, missing: str) -> str:
    if np.isnan(value):
        return missing
    if abs(value) >= 1e12 or (decimals > _MOST_DECIMALS and 0 < abs(value) < 1e-4):
        return f"{value:.2e}"
    return f"{value:z.{decimals if value else min(decimals, _MOST_DECIMALS)}f}"


def _lined_up(texts: list[str]) -> list[str]:
    """Pad numbers on the right, so that their decimal points fall under each other."""
    tails = [len(text) - text.index(".") if "." in text else 0 for text in texts]
    longest = max(tails)
    return [
        text + " " * (longest - tail) * text[-1:].isdigit()
        for text, tail in zip(texts, tails, strict=True)
    ]


def _with_numbers_written(table: pd.DataFrame, most: int | None, missing: str) -> pd.DataFrame:
    """Turn the floats into text, in enough of the first and last rows to show ``most``."""
    if most and len(table) > most + 2:
        table = table.iloc[np.r_[: most // 2 + 1, -(most // 2) - 1 : 0]]
    names, shown = list(map(str, table.columns)), pd.DataFrame(table, copy=True)
    floats = [at for at, dtype in enumerate(table.dtypes) if dtype.kind == "f" and len(table)]
    shared = [at for at in floats if _ESTIMATE.fullmatch(names[at])]
    for places in filter(None, [shared, *([at] for at in floats if at not in shared)]):
        block = table.iloc[:, places].to_numpy(float, copy=True, na_value=np.nan)
        own = [names[at] for at in places]
        if {"mean", "sd"} <= {*own}:
            sd = own.index("sd")
            block[:, sd] = without_noise(block[:, sd], block[:, own.index("mean")])
        decimals = _decimals(block, own)
        for at, column in zip(places, block.T, strict=True):
            texts = [_written(*pair, missing) for pair in zip(column, decimals, strict=True)]
            if names[at] == "p_value":
                tiny = (column > 0) & (column < 1e-4)
                texts = ["<0.0001" if own else text for own, text in zip(tiny, texts, strict=True)]
            shown.isetitem(at, np.array(_lined_up(texts), object))
    return shown


def text_table(table: pd.DataFrame, most: int | None = None, index: bool = True) -> str:
    """Write a table of up to ``most`` rows. Texts that would make it too wide go beneath it."""

    def lines_of(part: pd.DataFrame) -> list[str]:
        text = part.to_string(index=index, max_rows=most)
        return [line.rstrip() for line in text.splitlines()] if part.shape[1] else []

    shown = _with_numbers_written(table, most, "NaN")
    lines, beneath = lines_of(shown), []
    long = np.array([_has_long_text(column) for _, column in table.items()], bool)
    if long.any() and (max(map(len, lines)) > WIDTH or len(shown) < len(table)):
        lines, beneath = lines_of(shown.loc[:, ~long]), list(_texts(table.loc[:, long], most))
    size = f"[{counted(len(table), 'row')} x {counted(table.shape[1], 'column')}]"
    cut = [size] * bool(most and len(table) > most)
    return "\n\n".join(filter(None, ["\n".join(lines), *cut, *beneath]))


def _text(cell: object) -> str:
    return str(cell) if isinstance(cell, str | dict) and cell else ""


def _has_long_text(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and any(len(_text(cell)) > _SHORT_TEXT for cell in column)


def _texts(table: pd.DataFrame, most: int | None) -> Iterator[str]:
    """Yield a paragraph for each set of rows that have the same texts."""
    rows: dict[tuple[str, ...], list[str]] = {}
    for key, *cells in table.itertuples(name=None):
        if any(texts := tuple(map(_text, cells))):
            parts = map(str, key if isinstance(key, tuple) else [key])
            rows.setdefault(texts, []).append(", ".join(filter(None, parts)))
    for texts, keys in list(rows.items())[: most or None]:
        more = f" and {len(keys) - most:,} more" if most and len(keys) > most else ""
        lines = (f"  {name}: {text}" for name, text in zip(table, texts, strict=True) if text)
        yield filled("; ".join(keys[: most or None]) + more, *lines)
    if most and len(rows) > most:
        yield f"... and {len(rows) - most:,} more"


def html_table(heading: str, table: pd.DataFrame, notes: str = "", most: int | None = None) -> str:
    """Render a heading, a table and notes, with the user's text kept as text."""
    with pd.option_context("display.max_colwidth", None):
        shown = _with_numbers_written(table, most, "")
        body = shown.to_html(border=0, na_rep="", max_rows=most, justify="left")
    notes += f"\n{counted(len(table), 'row')}" * bool(most and len(table) > most)
    # What `filled` indented belongs to the line before it.
    lines = filter(None, re.sub(r"\n +", " ", notes).splitlines())
    remarks = "".join(f"<p>{escape(line)}</p>" for line in lines)
    title = f"<p><strong>{escape(heading)}</strong></p>" * bool(heading)
    # Jupyter would typeset what stands between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{title}{body}{remarks}</div>'
