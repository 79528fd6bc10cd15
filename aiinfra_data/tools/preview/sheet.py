"""Draws the contact sheet and the charts."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.sizes import format_size
from aiinfra_data.dataset.fields import KEY
from aiinfra_data.tools.preview.survey import Survey
from aiinfra_data.tools.preview.tiles import picture_of

_COLUMNS, _TILE, _GAP, _MARGIN, _CAPTION = 8, 140, 10, 24, 38
_HEADING, _CHART = 64, 270
_WIDTH = 2 * _MARGIN + _COLUMNS * (_TILE + _GAP) - _GAP
_ROW = _TILE + _CAPTION + _GAP
_INK, _FAINT, _PANEL, _BAR = "#1f2933", "#6b7683", "#eef1f4", "#3b78b5"
_NAMED_BARS, _SIZE_BINS = 12, 40


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float


def is_sheet(data: bytes) -> bool:
    """Says whether a file is an earlier preview, by the size that only those have."""
    try:
        width, height = Image.open(io.BytesIO(data), formats=["PNG"]).size
    except (OSError, Image.DecompressionBombError):
        return False
    return width == _WIDTH and (height - _HEADING - _GAP - _CHART - _MARGIN) % _ROW == 0


def draw_sheet(survey: Survey) -> bytes:
    """Returns the content of a PNG file."""
    charts_top = _HEADING + math.ceil(len(survey.samples) / _COLUMNS) * _ROW + _GAP
    sheet = Image.new("RGB", (_WIDTH, charts_top + _CHART + _MARGIN), "white")
    pen = _Pen(sheet)
    pen.write(_MARGIN, _MARGIN - 4, survey.title, _WIDTH - 2 * _MARGIN, size=20)
    for number, (label, sample) in enumerate(survey.samples):
        row, column = divmod(number, _COLUMNS)
        left, top = _MARGIN + column * (_TILE + _GAP), _HEADING + row * _ROW
        pen.fill(Box(left, top, left + _TILE - 1, top + _TILE - 1), _PANEL)
        tile = picture_of(sample, survey.fields, _TILE)
        if isinstance(tile, str):
            lines = [line for part in tile.splitlines() for line in textwrap.wrap(part, 23)]
            for place, line in enumerate(lines[:9]):
                pen.write(left + 5, top + 5 + 14 * place, line, _TILE - 8, size=11)
        else:
            sheet.paste(tile, (left + (_TILE - tile.width) // 2, top + (_TILE - tile.height) // 2))
        pen.write(left, top + _TILE + 4, label, _TILE)
        pen.write(left, top + _TILE + (21 if label else 4), sample[KEY], _TILE, size=11, colour=_FAINT)
    middle, bottom = _WIDTH / 2, charts_top + _CHART
    _draw_classes(pen, Box(_MARGIN, charts_top, middle - _MARGIN, bottom), survey.class_counts)
    _draw_sizes(pen, Box(middle + _MARGIN, charts_top, _WIDTH - _MARGIN, bottom), survey.sizes)
    encoded = io.BytesIO()
    sheet.save(encoded, "PNG")
    return encoded.getvalue()


class _Pen:
    def __init__(self, sheet: Image.Image) -> None:
        self._draw = ImageDraw.Draw(sheet)

    def fill(self, box: Box, colour: str) -> None:
        self._draw.rectangle(box, colour)

    def write(
        self, x: float, y: float, text: str, room: float, size: int = 13, colour: str = _INK, anchor: str = "la"
    ) -> None:
        """Writes one line. Text that is too long loses its start, since paths and class names differ at the end."""
        font: Any = ImageFont.load_default(size)
        shown = kept = " ".join(text[-300:].split())
        while kept and font.getlength(shown) > room:
            kept = kept[1:]
            shown = f"...{kept}"
        self._draw.text((x, y), shown, colour, font, anchor)


def _draw_classes(pen: _Pen, box: Box, counts: dict[str, int]) -> None:
    width = box.right - box.left
    if not counts:
        pen.write(box.left, box.top, "Samples by class: there are no labels", width, size=15)
        return
    ranked = sorted(counts.items(), key=lambda pair: -pair[1])
    (first, most), (last, least) = ranked[0], ranked[-1]
    spread = f"{least:,} to {most:,}" if least < most else f"{least:,} each"
    pen.write(box.left, box.top, f"Samples by class: {spread}", width, size=15)
    if len(ranked) > _NAMED_BARS:
        _draw_bars(pen, box, [count for _, count in ranked], [f"{first} ({most:,})", "", f"{last} ({least:,})"])
        return
    step, start = min(32, (box.bottom - box.top - 34) / len(ranked)), box.left + 170
    for place, (name, count) in enumerate(ranked):
        top, end = box.top + 34 + place * step, start + (box.right - start - 70) * count / most
        pen.write(start - 8, top + step / 2 - 2, name, 160, anchor="rm")
        pen.fill(Box(start, top, end, top + step - 5), _BAR)
        pen.write(end + 6, top + step / 2 - 2, f"{count:,}", 70, colour=_FAINT, anchor="lm")


def _draw_sizes(pen: _Pen, box: Box, sizes: Ints) -> None:
    low, high = max(1, int(sizes.min())), max(1, int(sizes.max()))
    title = f"Samples by size: the median is {format_size(float(np.median(sizes)))}"
    if low < high:
        title += " (log scale)"
    pen.write(box.left, box.top, title, box.right - box.left, size=15)
    counts, _ = np.histogram(np.log(np.maximum(sizes, 1)), _SIZE_BINS)
    marks = [format_size(size) for size in (low, math.sqrt(low * high), high)]
    _draw_bars(pen, box, counts.tolist(), marks if low < high else ["", marks[0], ""])


def _draw_bars(pen: _Pen, box: Box, counts: Sequence[int], marks: Sequence[str]) -> None:
    """Draws a bar for each count. The three `marks` stand under the left end, the middle and the right end."""
    plot = Box(box.left + 48, box.top + 38, box.right, box.bottom - 22)
    step, most = (plot.right - plot.left) / len(counts), max(counts)
    for count in {0, most // 2, most}:
        level = plot.bottom - (plot.bottom - plot.top) * count / most
        pen.fill(Box(plot.left, level, plot.right, level), "#d5dae0")
        pen.write(plot.left - 6, level, f"{count:,}", 60, size=11, colour=_FAINT, anchor="rm")
    for place, count in enumerate(counts):
        if count:
            left, top = plot.left + place * step, plot.bottom - max(1, (plot.bottom - plot.top) * count / most)
            pen.fill(Box(left, top, left + (step - 2 if step > 4 else step), plot.bottom), _BAR)
    for x, mark, anchor in zip((plot.left, (plot.left + plot.right) / 2, plot.right), marks, "lmr", strict=True):
        pen.write(
            x, plot.bottom + 6, mark, (plot.right - plot.left) / 2 - 8, size=11, colour=_FAINT, anchor=f"{anchor}a"
        )
