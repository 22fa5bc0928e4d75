"""Noticing a code for "missing", such as -99, among measurements."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.column import Column
from bayesbn.data.schema import Variable
from bayesbn.errors import DataError, listing
from bayesbn.spec.labels import Label, to_label
from bayesbn.spec.network import Network

_CODE = re.compile(
    r"-?(9+[5-9]|77|88|(\d)\2{2,}|99\.9+|9{3,}\.\d+|9{2,}\d|9\.99+|3276[78]|65535|214748364[78])"
    r"|-[1789]|-9\.9|-(\d)\3"
)
_PRICE = re.compile(r".*(9|\.95)")
_NO_ANSWER = re.compile(
    r"refused|refusal$|(n.?t|not) know\b|no answer|declined to|prefer not|^\W*dk\b"
    r"|not (asked|answered|stated|measured|recorded)|(not |in)applicable"
    r"|keine angabe|wei(ß|ss) nicht|sait pas"
    r"|^[\W\d]*(missing|unknown|skipped)( data| value)?\W*$",
    re.I,
)
# These are also said of points of a scale: "strong decline", "no missing teeth".
_MAYBE_NO_ANSWER = re.compile(r"refus|declin|unknown|missing|no response|skipped", re.I)
_OPEN_END = re.compile(r"\d ?\+|[>≥]|\b(or|and) (more|older|over|above|higher|up)\b", re.I)
# With fewer values than this, a column says little about what it cannot hold.
_ENOUGH = 10
# Programs fill gaps with numbers such as 1e20, or the largest that they can store.
_HUGE = 1e15


def with_extent(variable: Variable, values: Array) -> Variable:
    """Note roughly where the fitted values lie, by which to judge new ones."""
    if not len(values):
        return variable
    furthest = min(np.abs(values - variable.centre).max() / variable.scale, _HUGE)
    reach = 4 ** (math.floor(math.log(max(furthest, 1), 4) + 1e-9) + 1)
    return replace(variable, reach=reach, signed=bool(values.min() < 0))


def without_codes(levels: tuple[Label, ...], column: Column, network: Network) -> tuple[Label, ...]:
    """Drop the labels, such as "refused", that no row has and that are no levels of the scale."""
    labels = _value_labels(column)
    if not labels or network.missing_codes(column.name) == ():
        return levels
    points = np.unique([*labels, *(n for n in column.numbers if n is not None)])
    unused = {labels[code] for code in _labelled_codes(points, labels)} - set(column.labels)
    return tuple(level for level in levels if level not in unused)


def _value_labels(column: Column) -> dict[float, str]:
    pairs = column.value_codes.items()
    return {code: str(label) for label, code in pairs if not isinstance(code, str)}


def refuse_codes(
    column: Column, network: Network, fitted: Variable | None = None, weights: Array | None = None
) -> None:
    """Refuse numbers that look like codes and lie far from the rest, or from the fitted ones."""
    name = column.name
    listed = network.missing_codes(name)
    if listed == () or not column.labels or None in column.numbers:
        return
    numbers = np.array(column.numbers, float)
    values, which = np.unique(numbers, return_inverse=True)
    labels = _value_labels(column)
    # A model that was written down, not fitted, has a centre of 0 and a scale of 1 for no reason.
    known = fitted is not None and (fitted.centre, fitted.scale) != (0, 1)
    usual = fitted.centre + fitted.scale * np.array([-2.5, 2.5]) if fitted and known else []
    codes = _far_codes(values, np.bincount(which, column.counts(weights)), np.array(usual))
    if fitted and fitted.reach:
        codes = {code for code in codes if not _within(fitted, code)}
        if not fitted.signed:
            codes.update(filter(_spelt, values[values <= -77].tolist()))
    codes |= _labelled_codes(values, labels) if labels else set()
    if not codes:
        return
    found = [to_label(code) for code in sorted(codes)]
    rows = column.sheet.name_rows(
        np.flatnonzero(np.append(np.isin(numbers, found), False)[column.codes]).tolist()
    )
    shown = ", ".join(
        f"{code}" + f" ({labels.get(float(code))!r})" * (code in labels) for code in found
    )
    setting = f"[{listing([*(listed or ()), *found], 50)}]"
    if isinstance(network.missing, Mapping):
        setting = f"{{{name!r}: {setting}}}"
    raise DataError(
        f"Column {name!r} holds {shown} in {rows}, which looks like a code for a missing value "
        f"among its {'fitted' if known else 'other'} values. If it is one, leave those cells "
        f"empty or give the network missing={setting}. If it is real, say so with "
        f"missing={{{name!r}: []}}."
    )


def _within(fitted: Variable, value: float) -> bool:
    near = abs(value - fitted.centre) <= fitted.reach * fitted.scale
    return near and (fitted.signed or value >= 0)


def _far_codes(values: Array, counts: Array, usual: Array) -> set[float]:
    """Find the codes among sorted, distinct values. ``usual`` are values known to be ordinary."""
    n, found = len(values), set[float]()
    ends = {*range(min(n, _ENOUGH)), *range(max(n - _ENOUGH, 0), n)}
    spelt = np.zeros(n, bool)
    spelt[[i for i in ends if _spelt(values[i])]] = True
    plain = values[~spelt][:100].tolist()
    if 2 * sum(bool(_PRICE.fullmatch(str(to_label(v)))) for v in plain) > max(len(plain), 2):
        spelt &= (values < 0) | (values > 100 * max(plain))
    if counts.sum() + len(usual) * _ENOUGH <= _ENOUGH:
        spelt &= (values < 0) | (values > 99) | (counts > 1)
    # Codes at one end must not widen the range by which those at the other are judged.
    cuts = [0, *(np.flatnonzero(np.diff(values) > 2) + 1).tolist(), n]
    cuts = [cut for cut in cuts if min(cut, n - cut) <= _ENOUGH]
    for low in (cut for cut in cuts if cut <= _ENOUGH):
        for high in (n - cut for cut in cuts if cut >= max(low, n - _ENOUGH)):
            inner = values[low : n - high]
            if (low or high) and len(rest := [*inner[:1], *inner[1:][-1:], *usual]) > 1:
                outer = np.r_[:low, n - high : n]
                full = len(inner) >= _ENOUGH or len(usual) > 0
                coded = _outliers(values[outer], counts[outer], spelt[outer], rest, full)
                found.update(values[outer][coded].tolist())
    return found | _negative_codes(values, counts, spelt)


def _outliers(values: Array, counts: Array, spelt: Array, rest: list[float], full: bool) -> Array:
    """Mark the codes among values outside ``rest``, provided that all lie far from it."""
    least, most = min(rest), max(rest)
    gaps, width = np.maximum(least - values, values - most), most - least
    for end in (values < least, values >= least):
        # A value that comes back again and again needs less of a gap than a lone one.
        widths = 1 if counts[end].sum() > 1 else 2
        if end.any():
            nearest = gaps[end].argmin()
            if gaps[end][nearest] <= max(widths * width, abs(values[end][nearest]) / 3, 2):
                return np.zeros(len(values), bool)
    # However it is spelt, one whole number does not recur so far out by chance.
    remote = (gaps > 10 * width) | ((values < 0) & (most > 0))
    coded = spelt | (full & remote & (counts > 1) & (values % 1 == 0) & (values != 0))
    return coded & (coded.all() or (full and _outnumber(counts, coded)))


def _outnumber(counts: Array, coded: Array) -> bool:
    """Tell whether the other extreme values are a few strays, and no tail or second cluster."""
    strays = counts[~coded].sum()
    return bool(strays == 0 or (strays <= 3 and counts[coded].max(initial=0) > strays))


def _negative_codes(values: Array, counts: Array, spelt: Array) -> set[float]:
    """Find the codes below a column that, however wide it is, plainly stops at zero."""
    n = int(np.searchsorted(values, 0))
    if not 0 < n <= _ENOUGH <= len(values) - n:
        return set()
    negative, rows = values[:n], counts[:n]
    coded = spelt[:n] | np.isin(negative, range(-9, 0))
    apart = np.diff(values[: n + 1]) > np.ptp(values[n : n + 5])
    if coded.all() and spelt[:n].any() and (apart & (rows.cumsum() > 2)).any():
        return set(negative.tolist())
    deep = spelt[:n] & (negative <= -77)
    return set(negative[deep].tolist()) if _outnumber(rows, deep) else set()


def _spelt(value: float) -> bool:
    return abs(value) >= _HUGE or _CODE.fullmatch(str(to_label(value))) is not None


def _labelled_codes(values: Array, labels: Mapping[float, str]) -> set[float]:
    """Find the labelled values that are no points of the scale, though they may lie near it."""
    present = {code for code in labels if code in values}
    worded = {code for code in labels if _NO_ANSWER.search(labels[code])}
    hinted = {code for code in labels if _MAYBE_NO_ANSWER.search(labels[code])}
    points = sorted({*values.tolist(), *labels} - worded)
    suspects = hinted | {c for c in labels if c in (8, 9) or c < 0 or _spelt(c)}
    suspects -= {code for code in labels if _OPEN_END.search(labels[code])}
    if len(scale := [point for point in points if point not in suspects]) < 2:
        return present & worded
    bottom, top, steps = scale[0], scale[-1], np.diff(scale)
    step = slack = np.median(steps)
    if top not in labels:
        # The rows need not reach a scale's labelled end.
        slack = max(steps.max(), (top - bottom) / 4 * (bottom in labels))
    # The scale runs on through its neighbours: 9 ends a scale of nine, but is no part of five.
    for point in points:
        if 0 < point - top <= (step if point in hinted else slack):
            top, slack = point, step
    # Below a labelled end, or as the only label, -1 is no point of the scale.
    signed = top in labels and (bottom not in labels or scale[1] in labels)
    for point in reversed(points):
        if 0 < bottom - point <= step and (point >= 0 or signed):
            bottom = point
    found = {code for code in worded if not bottom < code < top}
    found |= {code for code in hinted if not bottom <= code <= top}
    found |= {code for code in suspects if code > top and (code >= 77 or top in labels)}
    # Any other number, if it is far past two labelled ends, and the steps do not just grow.
    if (
        len(scale) > 2
        and {scale[0], scale[-2]} <= labels.keys()
        and scale[-1] > 3 * scale[-2] - 2 * scale[0]
        and (scale[1] not in labels or np.ptp(steps[:-1]) == 0)
        and not _OPEN_END.search(labels.get(scale[-1], ""))
    ):
        found.add(scale[-1])
    negative = set(values[values < 0].tolist())
    if negative <= present and not (-top in labels or top <= 0 or values[0] == -values[-1]):
        found |= {code for code in negative if code < bottom}
    return found & present
