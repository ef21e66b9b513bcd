"""Draws speed ratios as bars on a logarithmic scale, each with a tick at its target."""

import math
from html import escape

_LEFT, _ROW, _DOUBLING = 470, 24, 85


def _x(ratio: float) -> float:
    return round(_LEFT + _DOUBLING * math.log2(ratio), 1)


def bar_chart(bars: list[tuple[str, float, float]]) -> str:
    bottom, parts = 40 + _ROW * len(bars), []
    for ratio in (1, 2, 4, 8, 16):
        parts.append(f'<path d="M{_x(ratio)} 34V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{_x(ratio) - 8}" y="{bottom + 16}" fill="#666">{ratio}x</text>')
    for row, (label, ratio, target) in enumerate(bars):
        y, color = 50 + _ROW * row, "#2a7ab0" if ratio >= target else "#d98a2b"
        parts += [
            f'<text x="12" y="{y + 4}">{escape(label)}</text>',
            f'<path d="M{_LEFT} {y}H{_x(ratio)}" stroke="{color}" stroke-width="14"/>',
            f'<path d="M{_x(target)} {y - 10}v20" stroke="#000" stroke-width="2"/>',
            f'<text x="{_x(max(ratio, target)) + 8}" y="{y + 4}">{ratio:.1f}x</text>',
        ]
    title = "Times as fast as the peer, on two cores. A tick is the target; orange falls short."
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="12" y="22" font-weight="bold">{title}</text>',
        *parts,
        "</svg>\n",
    ])  # fmt: skip
