"""Small pieces of HTML for notebooks. They need no script, so they also show in a notebook that is not trusted."""

import base64
import math
import mimetypes
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

# A larger video would make the notebook's file slow to save.
_MAX_EMBEDDED_BYTES = 20 * 10**6

_CHART_WIDTH = 660
_CHART_HEIGHT = 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 620, 30, 220
_MAX_CHART_POINTS = 600
_LINE_COLOURS = ("#3b7cf0", "#e8790f", "#16a173")
# This grey can be read on light and on dark themes.
_AXIS_COLOUR = "#7b8798"

Points = Sequence[tuple[float, float]]


def number(value: object) -> str:
    """Return a number with about five significant digits. Anything else is returned as text."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if math.isfinite(value) and 1e4 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.5g}"


def paragraph(text: str) -> str:
    """Return some text as a paragraph."""
    return f"<p>{escape(text)}</p>"


def table(headers: Sequence[object], rows: Sequence[Sequence[object]], caption: str = "") -> str:
    """Return a table. Its numbers are formatted, and its text is escaped."""
    head = "".join(f"<th>{escape(str(header))}</th>" for header in headers)
    body = "".join("<tr>" + "".join(f"<td>{escape(number(cell))}</td>" for cell in row) + "</tr>" for row in rows)
    title = f"<p><b>{escape(caption)}</b></p>" if caption else ""
    return f"{title}<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def folded(summary: str, html: str) -> str:
    """Return some HTML that is hidden until its summary is clicked."""
    return f"<details><summary>{escape(summary)}</summary>{html}</details>"


def media(path: Path) -> str:
    """Return a video or an image with its bytes inside, or its path if it is too large or gone."""
    if not path.is_file() or path.stat().st_size > _MAX_EMBEDDED_BYTES:
        return paragraph(f"See {path}")
    media_type = mimetypes.guess_type(path)[0] or ""
    url = _data_url(media_type, path.read_bytes())
    if media_type.startswith("image/"):
        return f'<img src="{url}" alt="{escape(path.name)}">'
    return f'<video src="{url}" controls loop muted style="max-width: 100%"></video>'


def line_chart(lines: Mapping[str, Points], x_title: str) -> str:
    """Return an image of up to three named lines, or nothing if they have no points."""
    lines = {name: points for name, points in lines.items() if points}
    if not lines:
        return ""
    x_ticks = _round_ticks(0, max(x for points in lines.values() for x, _ in points))
    all_ys = [y for points in lines.values() for _, y in points]
    y_ticks = _round_ticks(min(all_ys), max(all_ys))

    def left_of(x: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * x / x_ticks[-1]

    def top_of(y: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0])

    shapes = [_label(x_title, (_LEFT + _RIGHT) / 2, _BOTTOM + 34, "middle")]
    shapes += [_label(number(x), left_of(x), _BOTTOM + 17, "middle") for x in x_ticks]
    for y in y_ticks:
        shapes.append(f'<path d="M{_LEFT} {top_of(y):.1f}H{_RIGHT}" stroke="{_AXIS_COLOUR}" opacity=".25"/>')
        shapes.append(_label(number(y), _LEFT - 6, top_of(y) + 4, "end"))
    for place, ((name, points), colour) in enumerate(zip(lines.items(), _LINE_COLOURS, strict=False)):
        # The last point comes twice, so that a lone one shows as a dot.
        shown = [*points[:: math.ceil(len(points) / _MAX_CHART_POINTS)], points[-1]]
        corners = " ".join(f"{left_of(x):.1f},{top_of(y):.1f}" for x, y in shown)
        style = f'fill="none" stroke="{colour}" stroke-width="{2 if len(points) > 1 else 7}" stroke-linecap="round"'
        shapes.append(f'<polyline points="{corners}" {style}/>')
        shapes.append(_label(name, _LEFT + 190 * place, 16, "start", colour))
    attributes = f'width="{_CHART_WIDTH}" height="{_CHART_HEIGHT}" font-family="sans-serif" font-size="12"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {attributes}>{"".join(shapes)}</svg>'
    return f'<img src="{_data_url("image/svg+xml", svg.encode())}" alt="{escape(" and ".join(lines))}">'


def _round_ticks(low: float, high: float) -> list[float]:
    """Return evenly spaced round numbers that reach from `low` or below to `high` or above."""
    rough_step = (high - low or abs(high) or 1) / 5
    unit = 10.0 ** math.floor(math.log10(rough_step))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough_step)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    return [index * step for index in range(first, last + 1)]


def _label(text: str, x: float, y: float, anchor: str, colour: str = _AXIS_COLOUR) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
