"""Charts for reports, as inline SVG in the page's own colours.

A value is an `Estimate`, drawn with its interval, or a plain number. None, or no entry, is a gap.
"""

import io
import re
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from egoverse.extras import needs_extra
from egoverse.intervals import Estimate

with needs_extra("reports"):
    import matplotlib
    from markupsafe import Markup
    from matplotlib import ticker
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Value = Estimate | float | None

# Matplotlib draws in these stand-ins, which become the variables of report.html.
_INK, _SOFT, _RULE = "#010101", "#010102", "#010103"
_HUES = [f"var(--c{i})" for i in range(1, 9)]
_SHADES = [f"color-mix(in srgb, {hue} 50%, var(--{to}))" for to in ("ink", "card") for hue in _HUES]
PALETTE = (*_HUES, *_SHADES)
"""The CSS colour of each series, in order."""
_SERIES = {f"#0102{i:02}": colour for i, colour in enumerate(PALETTE, 1)}
_COLOURS = {_INK: "var(--ink)", _SOFT: "var(--soft)", _RULE: "var(--rule)"} | _SERIES
_BLUE, _GREY = "#010201", "#010208"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "egoverse",
    "text.parse_math": False,
    "font.size": 9,
    "text.color": _INK,
    "axes.axisbelow": True,
    "axes.edgecolor": _RULE,
    "axes.labelcolor": _SOFT,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": _RULE,
    **{f"{axis}tick.color": _SOFT for axis in "xy"},
    **{f"{axis}tick.{kind}.size": 0 for axis in "xy" for kind in ("major", "minor")},
}
_MAX_LABEL = 40
_WIDTH = 4.8
"""In inches. At this width the text is still legible on a phone."""


def bars(
    groups: Mapping[str, Mapping[str, Value]], y_label: str, *, top: float = 0, width: float = 5.6
) -> Markup:
    """`groups[group][series]`, side by side. The axis reaches at least `top`."""
    names = list(dict.fromkeys(name for group in groups.values() for name in group))
    step = min(0.8 / max(len(names), 1), 0.3)

    def draw(axes: Axes) -> None:
        for i, (name, colour) in enumerate(zip(names, cycle(_SERIES))):
            mean, low, high = _columns([group.get(name) for group in groups.values()])
            x = np.arange(len(groups)) + (i - (len(names) - 1) / 2) * step
            axes.bar(x, mean, step * 0.9, color=colour)
            axes.errorbar(x, mean, (mean - low, high - mean), fmt="none", **_whisker(_INK))
        room = max(int(12 * width / max(len(groups), 1)), 6)
        axes.set_xticks(range(len(groups)), [textwrap.fill(_short(name), room) for name in groups])
        axes.set(xlim=(-0.5, len(groups) - 0.5), ylabel=y_label)
        axes.set_ylim(top=max(top * 1.02, axes.get_ylim()[1]))

    return _svg(draw, y_label, names, width)


def bars_across(
    values: Mapping[str, Value], label: str, *, end: float = 0, muted: str | None = None
) -> Markup:
    """A bar for each name, with room for its words. The axis reaches at least `end`."""
    mean, low, high = _columns(list(values.values()))

    def draw(axes: Axes) -> None:
        y = np.arange(len(values))
        axes.barh(y, mean, 0.62, color=[_GREY if name == muted else _BLUE for name in values])
        axes.errorbar(mean, y, xerr=(mean - low, high - mean), fmt="none", **_whisker(_INK))
        axes.set_yticks(y, [textwrap.fill(_short(name), 20) for name in values], color=_INK)
        axes.set(xlabel=label, ylim=(len(values) - 0.5, -0.5))
        axes.set_xlim(0, max(end * 1.05, axes.get_xlim()[1]))
        axes.locator_params("x", nbins=5)
        axes.grid(False)
        axes.grid(axis="x")

    return _svg(draw, label, (), _WIDTH, 0.6 + 0.36 * len(values))


def lines(
    series: Mapping[str, Mapping[float, Value]],
    x_label: str,
    y_label: str,
    *,
    log_x: bool = False,
    log_y: bool = False,
    width: float = _WIDTH,
) -> Markup:
    """`series[name][x]`, joined in order of x."""
    places = sorted({x for points in series.values() for x in points})
    few = len(places) <= 10

    def draw(axes: Axes) -> None:
        for points, colour in zip(series.values(), cycle(_SERIES)):
            x = sorted(points)
            mean, low, high = _columns([points[at] for at in x])
            axes.plot(x, mean, "o-" if few else "-", color=colour, markersize=4)
            if few:
                axes.errorbar(x, mean, (mean - low, high - mean), fmt="none", **_whisker(colour))
            if not few or len(series) <= 2:  # more bands than that hide each other
                axes.fill_between(x, low, high, color=colour, alpha=0.13, linewidth=0)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.set(xscale="log" if log_x else "linear", yscale="log" if log_y else "linear")
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log":
                axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:,g}")
            axis.set_minor_locator(ticker.NullLocator())
        if few:
            axes.set_xticks(places)

    return _svg(draw, f"{y_label} against {x_label}", series, width)


def heat_map(
    rows: Mapping[str, Mapping[str, Value]], x_label: str, y_label: str, *, width: float = _WIDTH
) -> Markup:
    """`rows[row][column]`, each cell with its number; the larger, the deeper its colour."""
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    means = np.array([_columns([row.get(name) for name in columns])[0] for row in rows.values()])
    known = means[np.isfinite(means)]

    def draw(axes: Axes) -> None:
        for y, x in np.argwhere(np.isfinite(means)):
            depth = 0.08 + 0.57 * (means[y, x] - known.min()) / (np.ptp(known) or 1)
            axes.bar(x, 0.95, 0.97, y - 0.475, color=_BLUE, alpha=depth)
            axes.text(x, y, f"{means[y, x]:.3g}", ha="center", va="center")
        axes.set_xticks(range(len(columns)), map(_short, columns))
        axes.set_yticks(range(len(rows)), map(_short, rows))
        axes.set(xlabel=x_label, xlim=(-0.5, len(columns) - 0.5), frame_on=False)
        axes.set(ylabel=y_label, ylim=(len(rows) - 0.5, -0.5))
        axes.grid(False)

    return _svg(draw, f"{y_label} by {x_label}", (), width, 0.8 + 0.45 * len(rows))


def scatter(
    series: Mapping[str, ArrayLike], x_label: str = "", y_label: str = "", *, width: float = 5.6
) -> Markup:
    """`series[name]` is shaped (points, 2). Axes without a label get no scale, as in a UMAP."""
    clouds = {name: np.reshape(points, (-1, 2)) for name, points in series.items()}
    size = np.clip(110 / np.sqrt(1 + sum(map(len, clouds.values()))), 2, 6)

    def draw(axes: Axes) -> None:
        axes.set(xlabel=x_label, ylabel=y_label)
        if not (x_label or y_label):
            axes.set_axis_off()
        for points, colour in zip(clouds.values(), cycle(_SERIES)):
            axes.plot(*points.T, "o", color=colour, markersize=size, mew=0, alpha=0.7)

    return _svg(draw, "Scatter plot", series, width, 0.75 * width)


def _columns(values: Sequence[Value]) -> np.ndarray:
    """Means, lower ends and upper ends, with NaN for what is absent."""
    rows = [
        (v.value, v.low, v.high) if isinstance(v, Estimate) else (v, None, None) for v in values
    ]
    return np.array(rows, float).reshape(-1, 3).T


def _whisker(colour: str) -> dict:
    return {"ecolor": colour, "elinewidth": 1, "capsize": 2.5}


def _short(label: object) -> str:
    text = " ".join(str(label).split())
    return text if len(text) <= _MAX_LABEL else f"{text[:19]}…{text[-20:]}"


def _svg(
    draw: Callable[[Axes], None],
    title: str,
    names: Iterable[str],
    width: float,
    height: float = 3.0,
) -> Markup:
    """The page lays out the legend of `names`, so that long names wrap."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
        figure = Figure((width, height), layout="constrained")
        axes = figure.subplots()
        axes.grid(axis="y")
        draw(axes)
        figure.savefig(text := io.StringIO(), format="svg", transparent=True)
    drawing = text.getvalue().partition("</metadata>")[2]
    drawing = re.sub(r"font-family: [^;\"]*;? ?|<style.*?</style>| id=\"\w+_\d+\"", "", drawing)
    drawing = re.sub(r"(?<=: )#010[12]\d\d(?=[;\"])", lambda m: _COLOURS.get(m[0], m[0]), drawing)
    key = Markup('<span><i style="background: {}"></i>{}</span>')
    legend = [key.format(_COLOURS[c], name) for name, c in zip(names, cycle(_SERIES)) if name]
    return Markup(
        '<div class="chart"><div class="legend">{}</div>'
        '<svg viewBox="0 0 {:g} {:g}" style="max-width: {:g}px" role="img" aria-label="{}">{}</div>'
    ).format(Markup(" ").join(legend), 72 * width, 72 * height, 110 * width, title, Markup(drawing))
