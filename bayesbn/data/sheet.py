"""A table as it was found, before its columns mean anything."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa

from bayesbn.arrays import Array
from bayesbn.errors import DataError, listing
from bayesbn.spec.labels import Label, tidy


@dataclass
class Sheet:
    """A table and what is known of where it came from.

    Attributes
    ----------
    frame
        The cells. The index names the rows in messages.
    row_word
        What the index counts, such as ``"line"``.
    typed
        Whether text is text on purpose, rather than because the format has no numbers.
    delimiter
        A text file's field separator.
    coded
        Columns whose categories are in the order of a file's value codes.
    value_codes
        For each column with value labels, the code behind each label.
    notes
        What was skipped or assumed on the way.
    headers
        The headers as found, if some were renamed to match nodes.
    groups, keyed
        The labels of the data sets that were joined to make it, if any were, and their column.
    kept
        Which of the rows as found are still there, if blank ones were skipped.
    """

    frame: pd.DataFrame
    row_word: str = "row"
    typed: bool = True
    delimiter: str = ""
    coded: frozenset[str] = frozenset()
    value_codes: dict[str, dict[Label, Label]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    headers: pd.Index | None = None
    groups: tuple[Label, ...] = ()
    keyed: str | None = None
    kept: Array | None = None

    def restore(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Give a changed copy of the frame its original headers, and a file's a fresh index."""
        if self.headers is not None:
            # Columns past the original ones were copied out of the index.
            for name in frame.columns[len(self.headers) :]:
                if not frame[name].equals(self.frame[name]):
                    levels = frame.index.to_frame(index=False).assign(**{name: frame[name].array})
                    frame = frame.set_axis(
                        levels.set_index(list(levels)).index.set_names(frame.index.names)
                    )
            frame = frame.iloc[:, : len(self.headers)].set_axis(self.headers, axis="columns")
        return frame if self.typed else frame.reset_index(drop=True)

    def name_rows(self, positions: Sequence[int] | pd.Index) -> str:
        """Name rows for a message."""
        plural = "s" * (len(positions) > 1)
        return f"{self.row_word}{plural} {listing(self.frame.index[positions].tolist(), 5)}"


def from_arrow(series: pd.Series) -> pd.Series:
    """Give an Arrow dictionary as the Categorical that it stands for, and other columns as is."""
    dtype = series.dtype
    if not (isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype)):
        return series
    return pd.Series(pa.array(series).to_pandas().array, series.index, name=series.name)


def header_key(header: object) -> str:
    """Give a key that ignores a header's letter case and stray spaces."""
    return tidy(str(header)).casefold()


def find_columns(
    names: Iterable[str], headers: Iterable[object], others: Collection[str] = ()
) -> dict[str, int]:
    """Find the positions of names among headers: as written, or else up to case and spaces."""
    exact, loose = defaultdict(list), defaultdict(list)
    for position, header in enumerate(map(str, headers)):
        exact[header].append(position)
        if header not in others:
            loose[header_key(header)].append(position)
    positions = {}
    for name in names:
        found = exact[name] or loose[header_key(name)]
        if len(found) > 1:
            raise DataError(
                f"The data have {len(found)} columns called {name!r} (columns "
                f"{listing(i + 1 for i in found)}). Rename or remove all but one."
            )
        if found:
            positions[name] = found[0]
    return positions
