"""Builds HTML and SVG so that text is escaped unless it was made here."""

import html
from collections.abc import Iterable

COLORS = (
    "#2a7ab0", "#e07b22", "#3a9e55", "#d0434a", "#8d68b8",
    "#8c5e4f", "#d670b8", "#6f7780", "#a8a823", "#1fb0c0",
)  # fmt: skip


class Markup(str):
    pass


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """Children may be nested lists and generators. `class_` and `stroke_width` lose their marks."""
    listed = "".join(
        f' {key.strip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{listed}>{_joined(children)}</{name}>")


def _joined(child: object) -> str:
    if isinstance(child, Markup):
        return child
    if isinstance(child, Iterable) and not isinstance(child, str):
        return "".join(map(_joined, child))
    return html.escape(str(child).encode(errors="replace").decode())


def color(number: int) -> str:
    return COLORS[number] if number < len(COLORS) else f"hsl({number * 137 % 360} 55% 55%)"


def legend(names: Iterable[str]) -> Markup:
    keys = (
        tag("span", tag("i", style=f"background:{color(n)}"), name) for n, name in enumerate(names)
    )
    return tag("p", keys, class_="legend")
