"""Four kinds of chart, as plain Plotly JSON, which skips the slow validators of its Python API.

Plotly reads tags in any label and guesses an axis's type from its values. So every text goes
through `_text`, and categories are numbered positions with tick labels.
"""

import html
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, pairwise, product
from typing import Any

from evoharness.core.excerpts import clip
from evoharness.report.source import BASELINE
from evoharness.report.words import Estimate, Unit

Json = dict[str, Any]

# Okabe and Ito's palette for colour-blind readers, less its yellow. Shapes repeat the coding.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
_SHAPES = ("circle", "square", "diamond", "triangle-up", "triangle-down", "cross", "x", "star")
_GREY, _RULE, _INK = "#858c94", "#e9ebee", "#1f2933"
# Light at both ends, so that dark text is legible on every cell.
_DIVERGING = [[0, "#ee9a4d"], [0.5, "#f6f7f8"], [1, "#5aa7d9"]]
_SEQUENTIAL = [[0, "#f6f7f8"], [1, "#a3cde9"]]
_LABEL = 56
_CHARACTER = 6.6
"""About how many pixels a character of a label takes."""
_FEW = 12


@dataclass(frozen=True, slots=True)
class Mark:
    """One estimate. It is a dot, a cell or a point."""

    label: str
    series: str
    y: Estimate
    x: Estimate = field(default=Estimate(None))
    notes: Sequence[str] = ()
    """More lines for its hover label."""
    badge: str = ""
    """A word to print with it."""
    link: tuple[str, str, str] | None = None
    """The scope, agent and evolver whose episodes a click opens."""
    unit: Unit | None = None
    """Marks a cell of a grid that is a reference in another unit, and so takes no colour."""


@dataclass(frozen=True, slots=True)
class Axis:
    title: str
    unit: Unit


@dataclass(frozen=True, slots=True)
class Plot:
    data: list[Json]
    layout: Json
    min_width: float
    """Below this many pixels it scrolls sideways."""
    has_intervals: bool
    wide: bool = False
    """Whether it takes a row of the page to itself, however little room it needs."""


def dots(marks: Iterable[Mark], axis: Axis) -> Plot:
    """A row for each label, with a dot and its interval for each series."""
    shown = [mark for mark in marks if mark.y.value is not None]
    rows = _places(mark.label for mark in shown)
    peers: dict[str, list[str]] = {}
    for mark in shown:
        peers.setdefault(mark.label, []).append(mark.series)
    depth = max(map(len, peers.values()), default=1)

    def place(mark: Mark) -> float:
        among = peers[mark.label]
        return rows[mark.label] + (among.index(mark.series) - (len(among) - 1) / 2) * 0.7 / depth

    data = [
        trace
        | _along("x", [mark.y for mark in group], axis.unit, trace)
        | {"y": [place(mark) for mark in group]}
        for trace, group in _series(shown, lambda mark: [axis.unit.say(mark.y)])
    ]
    height = 70 + 30 * (len(data) > 1) + len(rows) * (12 + 11 * depth)
    xaxis = _numeric(axis) | {"side": "top" if height > 700 else "bottom"}
    layout = _layout(height, data, xaxis=xaxis, yaxis=_rows(rows))
    stripe = {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "layer": "below"}
    stripe |= {"fillcolor": "rgba(133,140,148,0.08)", "line": {"width": 0}}
    layout["shapes"] = [stripe | {"y0": n - 0.5, "y1": n + 0.5} for n in range(0, len(rows), 2)]
    return Plot(data, layout, _width(rows) + 170, _bounded(shown))


def grid(marks: Iterable[Mark], unit: Unit, across: str = "", down: str = "") -> Plot:
    """A row for each label and a column for each series. Each cell prints its interval."""
    shown = [mark for mark in marks if mark.y.value is not None]
    rows = _places(mark.label for mark in shown)
    columns = _places(mark.series for mark in shown)

    def table(value: Callable[[Mark], object], empty: object = None) -> list[list[object]]:
        cells = [[empty] * len(columns) for _ in rows]
        for mark in shown:
            cells[rows[mark.label]][columns[mark.series]] = value(mark)
        return cells

    def text(mark: Mark) -> str:
        own = mark.unit or unit
        number = own.number(mark.y.value).partition(" ")[0]
        small = "".join(f"<br>{_text(line)}" for line in (own.span(mark.y), mark.badge) if line)
        return f'<span style="font-size:14px"><b>{number}</b></span>{small}'

    # The scale spans the intervals, so that a noisy grid stays pale.
    reach = max((abs(end or 0) for mark in shown if not mark.unit for end in mark.y), default=0)
    reach = max(reach, 0.1) if unit.scale == 100 else reach or 1
    trace = {
        "type": "heatmap",
        "z": table(lambda mark: 0 if mark.unit else mark.y.value),
        "zmin": -reach * unit.signed,
        "zmax": reach,
        "colorscale": _DIVERGING if unit.signed else _SEQUENTIAL,
        "showscale": False,
        "xgap": 3,
        "ygap": 3,
        "text": table(text, ""),
        "texttemplate": "%{text}",
        "textfont": {"size": 11, "color": _INK},
        "hovertext": table(lambda mark: _hover(mark, [(mark.unit or unit).say(mark.y)]), ""),
        "hoverinfo": "text",
        "hoverongaps": False,
        "customdata": table(lambda mark: mark.link),
    }
    heads = [textwrap.wrap(clip(name, _LABEL), 14) or [""] for name in columns]
    xaxis = _categories(["<br>".join(map(_text, head)) for head in heads])
    lines = max((text(mark).count("<br>") for mark in shown), default=0)
    height = 30 + 20 * bool(across) + 16 * max(map(len, heads), default=0)
    layout = _layout(
        height + len(rows) * (32 + 16 * lines),
        [],
        xaxis=xaxis | {"side": "top", "tickangle": 0} | _title(across),
        yaxis=_rows(rows) | _title(down),
    )
    width = _width(rows) + 30 + 100 * len(columns)
    return Plot([trace] if shown else [], layout, width, _bounded(shown))


def lines(marks: Iterable[Mark], x: Axis, y: Axis) -> Plot:
    """A line for each series. Its intervals are bars, side by side, or a band if they are many."""
    shown = [mark for mark in marks if mark.y.value is not None]
    ticks = sorted({mark.x.value or 0 for mark in shown})
    few = len(ticks) <= _FEW
    series = list(_series(shown, lambda mark: [y.unit.say(mark.y)]))
    gap = min((b - a for a, b in pairwise(ticks)), default=0) * 0.25 * few
    bands, data = [], []
    for number, (trace, group) in enumerate(series):
        shift = gap * (number - (len(series) - 1) / 2) / len(series)
        trace["x"] = _scaled([(mark.x.value or 0) + shift for mark in group], x.unit)
        trace["line"] = {"color": trace["marker"]["color"], "width": 2}
        trace |= _along("y", [mark.y for mark in group], y.unit, trace)
        trace["mode"] = "lines+markers" if few or len(group) == 1 else "lines"
        trace["error_y"] |= {"visible": few, "thickness": 0.8}
        data.append(trace)
        bands += [] if few else [_band(trace, group, x.unit, y.unit)]
    xaxis = _numeric(x) | ({"tickvals": ticks} if few else {})
    layout = _layout(320, data, xaxis=xaxis, yaxis=_numeric(y))
    return Plot(bands + data, layout, 260, _bounded(shown))


def _band(line: Json, marks: Sequence[Mark], x: Unit, y: Unit) -> Json:
    there = [mark for mark in marks if mark.y.low is not None]
    back = there[::-1]
    return {
        "x": _scaled([mark.x.value for mark in there + back], x),
        "y": _scaled([mark.y.high for mark in there] + [mark.y.low for mark in back], y),
        "mode": "none",
        "fill": "toself",
        "fillcolor": line["marker"]["color"],
        "opacity": 0.12,
        "legendgroup": line["legendgroup"],
        "showlegend": False,
        "hoverinfo": "skip",
    }


def scatter(marks: Iterable[Mark], x: Axis, y: Axis, joined: Sequence[Mark] = ()) -> Plot:
    """Points with an interval on each axis. A dotted line runs through the `joined` ones."""
    shown = [mark for mark in marks if None not in (mark.x.value, mark.y.value)]

    def values(mark: Mark) -> list[str]:
        return [f"{x.title}: {x.unit.say(mark.x)}", f"{y.title}: {y.unit.say(mark.y)}"]

    data = [
        trace
        | _along("x", [mark.x for mark in group], x.unit, trace)
        | _along("y", [mark.y for mark in group], y.unit, trace)
        for trace, group in _series(shown, values)
    ]
    layout = _layout(400, data, xaxis=_numeric(x), yaxis=_numeric(y))
    layout["annotations"] = _badges(shown, x.unit, y.unit)
    if len(joined) > 1:
        line = {"color": _GREY, "width": 1, "dash": "dot"}
        trace = {"mode": "lines", "line": line, "showlegend": False, "hoverinfo": "skip"}
        trace["x"] = _scaled([mark.x.value for mark in joined], x.unit)
        trace["y"] = _scaled([mark.y.value for mark in joined], y.unit)
        data.insert(0, trace)
    return Plot(data, layout, 280, _bounded(shown))


def _badges(marks: Sequence[Mark], x: Unit, y: Unit) -> list[Json]:
    """Each name takes the first free corner of its point. With none free, it shows on hover."""
    named = [mark for mark in marks if mark.badge]
    if not 0 < len(named) <= _FEW:
        return []
    across, down = _pixels([m.x for m in marks], 340), _pixels([m.y for m in marks], 300)
    found: list[Json] = []
    taken: list[tuple[float, float, float]] = []
    for mark in named:
        text, at = clip(mark.badge, _LABEL), across(mark.x)
        inward = 1 if at < 170 else -1
        for side, rise in product((inward, -inward), (11, -11)):
            left, right = sorted((at, at + side * _CHARACTER * (len(text) + 1)))
            level = down(mark.y) + rise
            if any(left < r and right > at_ and abs(level - h) < 15 for at_, r, h in taken):
                continue
            taken.append((left, right, level))
            found.append(
                {"x": (mark.x.value or 0) * x.scale, "y": (mark.y.value or 0) * y.scale}
                | {"xanchor": "left" if side > 0 else "right", "xshift": 5 * side, "yshift": rise}
                | {"text": _text(text), "font": {"size": 11}, "showarrow": False}
            )
            break
    return found


def _pixels(estimates: Sequence[Estimate], length: int) -> Callable[[Estimate], float]:
    """About where a value falls on an axis that spans these intervals."""
    ends = [end for estimate in estimates for end in estimate if end is not None]
    low, span = min(ends), max(ends) - min(ends) or 1
    return lambda estimate: ((estimate.value or 0) - low) / span * length


def _series(
    marks: Sequence[Mark], values: Callable[[Mark], list[str]]
) -> Iterator[tuple[Json, list[Mark]]]:
    groups: dict[str, list[Mark]] = {}
    for mark in marks:
        groups.setdefault(mark.series, []).append(mark)
    styles = zip(cycle(_COLOURS), cycle(_SHAPES))
    for number, (name, group) in enumerate(groups.items()):
        recedes = name == BASELINE and len(groups) > 1
        colour, shape = (_GREY, "circle-open") if recedes else next(styles)
        trace = {
            "name": _text(clip(name, _LABEL)),
            "legendgroup": str(number),
            "mode": "markers",
            "marker": {"color": colour, "symbol": shape, "size": 8},
            "cliponaxis": False,
            "hovertext": [_hover(mark, values(mark)) for mark in group],
            "hoverinfo": "text",
            "customdata": [mark.link for mark in group],
        }
        yield trace, group


def _along(axis: str, estimates: Sequence[Estimate], unit: Unit, trace: Json) -> Json:
    def reach(start: float | None, end: float | None) -> float | None:
        return None if start is None or end is None else end - start

    bars = {
        "array": _scaled([reach(e.value, e.high) for e in estimates], unit),
        "arrayminus": _scaled([reach(e.low, e.value) for e in estimates], unit),
        "color": trace["marker"]["color"],
        "thickness": 1.3,
        "width": 0,
    }
    return {axis: _scaled([e.value for e in estimates], unit), f"error_{axis}": bars}


def _scaled(values: Iterable[float | None], unit: Unit) -> list[float | None]:
    return [None if value is None else float(f"{value * unit.scale:.6g}") for value in values]


def _hover(mark: Mark, values: list[str]) -> str:
    name = _text(clip(" · ".join(filter(None, [mark.label, mark.series])), 2 * _LABEL))
    return "<br>".join([f"<b>{name}</b>", *map(_text, filter(None, [*values, *mark.notes]))])


def _text(text: str) -> str:
    return html.escape(text, quote=False)


def _bounded(marks: Sequence[Mark]) -> bool:
    return any(mark.y.low is not None for mark in marks)


def _places(names: Iterable[str]) -> dict[str, int]:
    return {name: place for place, name in enumerate(dict.fromkeys(names))}


def _width(labels: Iterable[str]) -> float:
    return _CHARACTER * min(max(map(len, labels), default=0), _LABEL)


def _title(text: str) -> Json:
    return {"title": {"text": _text(text), "standoff": 8, "font": {"size": 12}}} if text else {}


def _numeric(axis: Axis) -> Json:
    return _title(axis.title) | {
        "type": "linear",
        "automargin": True,
        "fixedrange": True,
        "gridcolor": _RULE,
        "zeroline": axis.unit.signed,
        "zerolinecolor": _GREY,
        "rangemode": "tozero" if axis.unit.signed else "normal",
        "tickprefix": axis.unit.prefix,
        "ticksuffix": "%" if axis.unit.suffix == "%" else "",
    }


def _categories(labels: list[str]) -> Json:
    return {
        "type": "linear",
        "tickvals": list(range(len(labels))),
        "ticktext": labels,
        "range": [-0.5, len(labels) - 0.5],
        "ticks": "",
        "ticklabelstandoff": 6,
        "automargin": True,
        "fixedrange": True,
        "showgrid": False,
        "zeroline": False,
    }


def _rows(labels: Iterable[str]) -> Json:
    axis = _categories([_text(clip(label, _LABEL)) for label in labels])
    return axis | {"range": axis["range"][::-1]}


def _layout(height: int, series: Sequence[Json], **axes: Json) -> Json:
    return axes | {
        "height": height,
        "margin": {"l": 8, "r": 12, "t": 8, "b": 8},
        "font": {"family": "system-ui, Helvetica, Arial, sans-serif", "size": 12, "color": _INK},
        "showlegend": len(series) > 1,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top"},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "#fff", "bordercolor": _GREY, "font": {"color": _INK}},
    }
