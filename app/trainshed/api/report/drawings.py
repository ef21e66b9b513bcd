"""Curves, a map of vectors and a confusion matrix. A `title` shows on hover, with no script."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainshed.api.report.markup import Markup, color, legend, tag
from trainshed.contract import Array

_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 360, 200, 48, 8, 346, 178
_POINTS = 600  # on a curve; more are averaged
_MAPPED = 1500


class Mark(NamedTuple):
    step: int
    kind: str  # restart or change
    text: str


def curves(series: Mapping[int, Array], marks: Mapping[int, Sequence[Mark]]) -> Markup:
    """Each run's [points, 2] of step and value, by the run's number."""
    points = np.concatenate(list(series.values()))
    last, low, high = max(1, points[:, 0].max()), points[:, 1].min(), points[:, 1].max()
    margin = 0.05 * (high - low or abs(high) or 1)
    low, high = low - margin, high + margin

    def x(step: float) -> float:
        return float(round(_LEFT + (_RIGHT - _LEFT) * step / last, 1))

    def y(value: float) -> float:
        return float(round(_BOTTOM - (_BOTTOM - _TOP) * (value - low) / (high - low), 1))

    parts = []
    for value in _ticks(low, high):
        parts.append(tag("path", d=f"M{_LEFT} {y(value)}H{_RIGHT}", class_="grid"))
        parts.append(tag("text", f"{value:.6g}", x=_LEFT - 5, y=y(value) + 3, text_anchor="end"))
    for step in filter(float.is_integer, _ticks(0, last)):
        parts.append(tag("text", f"{step:,.0f}", x=x(step), y=_BOTTOM + 15, text_anchor="middle"))
    for number, values in series.items():
        for mark in (mark for mark in marks[number] if mark.step <= last):
            line = {
                "d": f"M{x(mark.step)} {_TOP}V{_BOTTOM}",
                "stroke": color(number if len(marks) > 1 else 1),
            }
            parts.append(tag("path", tag("title", mark.text), class_=mark.kind, **line))
        drawn = [part.mean(axis=0) for part in np.array_split(values, min(len(values), _POINTS))]
        line = {"points": " ".join(f"{x(s)},{y(v)}" for s, v in drawn), "stroke": color(number)}
        parts.append(tag("polyline", **line))
        for step, value in drawn if len(drawn) < 30 else ():
            told = tag("title", f"step {step:.0f}: {value:.5g}")
            parts.append(tag("circle", told, cx=x(step), cy=y(value), r=2.5, fill=color(number)))
    return tag("svg", parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}")


def _ticks(low: float, high: float) -> Iterator[float]:
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    gap = next(power * n for n in (1, 2, 5, 10) if (high - low) / (power * n) <= 5)
    return (n * gap for n in range(math.ceil(low / gap), math.floor(high / gap) + 1))


def vector_map(ids: Sequence[str], vectors: Array, labels: Mapping[str, str]) -> Markup:
    """t-SNE, by cosine, of some labelled nodes or, with no labels, of any."""
    from sklearn.manifold import TSNE

    rows = np.array([row for row, id_ in enumerate(ids) if id_ in labels] or range(len(ids)))
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MAPPED])
    chosen = np.pad(vectors[rows], [(0, 0), (0, 1)])
    places = chosen[:, :2]
    if len(rows) > 5:
        perplexity = min(30, (len(rows) - 1) / 3)
        mapper = TSNE(
            perplexity=perplexity, metric="cosine", init="random", max_iter=500, random_state=0
        )
        places = mapper.fit_transform(chosen)
    places = 10 + 480 * (places - places.min(axis=0)) / np.ptp(places, axis=0).clip(1e-30)
    classes = sorted(set(labels.values()), key=lambda name: (len(name), name))
    dots = []
    for row, (x, y) in zip(rows, places, strict=True):
        label = labels.get(ids[row])
        told = tag("title", ids[row] if label is None else f"{ids[row]} ({label})")
        fill = color(0 if label is None else classes.index(label))
        dots.append(tag("circle", told, cx=f"{x:.1f}", cy=f"{y:.1f}", r=3, fill=fill))
    note = tag("p", f"t-SNE of {len(rows):,} of {len(ids):,} nodes. Hover for ids.", class_="note")
    return tag(
        "div", tag("svg", dots, viewBox="0 0 500 500", class_="map"), legend(classes[:40]), note
    )


def confusion_matrix(classes: Sequence[str], counts: Sequence[Sequence[int]]) -> Markup:
    rows = [tag("tr", tag("th", "true \\ said"), (tag("th", name) for name in classes))]
    for name, row in zip(classes, counts, strict=True):
        shades = (f"background:rgb(42 122 176 / {0.6 * n / (sum(row) or 1):.2f})" for n in row)
        cells = (tag("td", n or "", style=shade) for n, shade in zip(row, shades, strict=True))
        rows.append(tag("tr", tag("th", name), cells))
    return tag("table", rows, class_="confusion")
