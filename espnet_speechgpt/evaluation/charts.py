"""Charts as SVG, so that the report needs no script."""

import math
from collections.abc import Sequence
from html import escape

WIDTH, HEIGHT, LEFT, BOTTOM, MARGIN = 420, 200, 54, 34, 10
MAX_POINTS = 300

type Curve = Sequence[tuple[float, float]]


def curves(named: dict[str, Curve], x_title: str, logarithmic: bool = False) -> str:
    """A line chart as SVG. A curve's name is its CSS class, and a short curve gets dots."""
    scale = math.log10 if logarithmic else float
    usable = {
        name: [(x, scale(y)) for x, y in curve if math.isfinite(y) and (y > 0 or not logarithmic)]
        for name, curve in named.items()
    }
    if not (points := [point for curve in usable.values() for point in curve]):
        return ""
    right = max(x for x, _ in points) or 1
    low = min(y for _, y in points) if logarithmic else 0
    span = max(y for _, y in points) - low or 1

    def place(x: float, y: float) -> tuple[float, float]:
        across = LEFT + x / right * (WIDTH - LEFT - 2 * MARGIN)
        down = MARGIN + (1 - (y - low) / span) * (HEIGHT - BOTTOM - MARGIN)
        return round(across, 1), round(down, 1)

    parts = []
    for share in (0, 0.5, 1):
        value = low + share * span
        (x, y), end = place(share * right, value), place(right, 0)[0]
        label = f"{10**value if logarithmic else value:.3g}"
        parts.append(f'<path class="grid" d="M{LEFT} {y}H{end}"/>')
        parts.append(f'<text x="{LEFT - 6}" y="{y + 4}" text-anchor="end">{label}</text>')
        parts.append(_centred(x, HEIGHT - BOTTOM + 16, f"{share * right:.0f}"))
    parts.append(_centred((LEFT + WIDTH) / 2 - MARGIN, HEIGHT - 2, x_title))
    for name, curve in usable.items():
        placed = [place(*point) for point in curve[:: len(curve) // MAX_POINTS + 1]]
        line = " ".join(f"{x},{y}" for x, y in placed)
        parts.append(f'<polyline class="{name}" points="{line}"/>')
        dots = placed if len(placed) < 20 else []
        parts += [f'<circle class="{name}" cx="{x}" cy="{y}" r="2.5"/>' for x, y in dots]
    return f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img">{"".join(parts)}</svg>'


def _centred(x: float, y: float, text: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="middle">{escape(text)}</text>'
