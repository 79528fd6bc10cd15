"""CSV, TSV and plain lists as people save them: any delimiter, a title row, blank rows, a header or none."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress, islice

from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import SourceError

Row = list[str]
_DELIMITERS = "\t,;|"
_SAMPLE_LINES = 200
_MOST_TITLE_ROWS = 5
_NUMBER = re.compile(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_WITH_COMMA = re.compile(r"-?[\d.]+(?:,\d+)?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?")
_EXTENSION_THEN_SPACE = re.compile(r"\.(\w+)\s")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def read_delimited(
    lines: Iterable[str], name: str, is_data: Callable[[Row], bool], notes: list[str]
) -> tuple[list[str], Iterator[Row]]:
    """The column names, and the rows. With no header the columns are column1, column2 and so on."""
    csv.field_size_limit(2**31 - 1)
    lines = iter(lines)
    head = list(islice(lines, _SAMPLE_LINES))
    if head and (declared := re.fullmatch(r"sep=(.)\s*", head[0])):
        delimiter, head = declared[1], ["\n", *head[1:]]
    else:
        delimiter = _guess_delimiter(head, name)
    everything = chain(head, lines)
    rows = _split_csv(everything, delimiter, name) if delimiter else _split_list(everything, head)
    rows = ((line, row) for line, row in rows if any(cell.strip() for cell in row))

    first = list(islice(rows, _SAMPLE_LINES))
    if not first:
        return [], iter(())
    width = max(Counter(len(row) for _, row in first).items(), key=lambda pair: pair[::-1])[0]
    titles = _count_titles([row for _, row in first], width, is_data)
    notes += [
        f"In {name}, line {line} was taken for a title: {' '.join(row).strip()!r}." for line, row in first[:titles]
    ]
    first = first[titles:]
    if is_data(first[0][1]):
        header = [""] * width
    else:
        header = first.pop(0)[1]
        # R and CelebA leave the first column unnamed.
        header = ["", *header] if len(header) == width - 1 else header
    fitted = ((line, _fitted(row, len(header), line, name)) for line, row in chain(first, rows))
    final = _with_decimal_points(fitted, name, delimiter, notes) if delimiter in (";", "\t") else fitted
    return _unique(header), (row for _, row in final)


def _with_decimal_points(
    rows: Iterator[tuple[int, Row]], name: str, delimiter: str | None, notes: list[str]
) -> Iterator[tuple[int, Row]]:
    """Where `;` sets cells apart, `,` is the decimal point, except in a column of lists or of other text."""
    first = list(islice(rows, _SAMPLE_LINES))
    columns = list(zip(*(row for _, row in first), strict=True))
    numeric = [all(not cell or _WITH_COMMA.fullmatch(cell.strip()) for cell in column) for column in columns]
    commas = any(own and "," in "".join(column) for own, column in zip(numeric, columns, strict=True))
    for line, row in chain(first, rows):
        if commas and (cell := next(filter(_THOUSANDS.fullmatch, compress(row, numeric)), None)):
            problem = f"In {name}, line {line}, the point in {cell} may mark thousands, since other cells have commas."
            if delimiter == ";":
                raise SourceError(problem, "Save the table with no thousands separators.")
            notes.append(f"{problem} It was read as a decimal point.")
            commas = False
        if delimiter == ";":
            cells = zip(row, numeric, strict=True)
            row = [cell.replace(",", ".") if own and _DECIMAL_COMMA.fullmatch(cell) else cell for cell, own in cells]
        yield line, row


def _guess_delimiter(head: list[str], name: str) -> str | None:
    """None for a list whose columns are set apart by spaces."""
    scores = {}
    for delimiter in _DELIMITERS:
        try:
            rows = [row for row in csv.reader(head, delimiter=delimiter) if row]
        except csv.Error:
            continue
        width, count = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))
        # In `a.jpg a dog, running`, the comma belongs to the caption.
        in_text = any(map(_end_of_file_name, (row[0].strip() for row in rows)))
        if width > 1 and not in_text:
            scores[delimiter] = (count / len(rows), width)
    if scores:
        return max(scores, key=scores.__getitem__)
    if re.search(r"\.[ct]sv(\.\w+)?$", name, re.I) and not any(map(_end_of_file_name, map(str.strip, head))):
        return "\t" if ".tsv" in name.lower() else ","
    return None


def _split_csv(lines: Iterable[str], delimiter: str, name: str) -> Iterator[tuple[int, Row]]:
    # Tab-separated text is seldom quoted, so a quote there is taken as it comes, line by line.
    if delimiter == "\t":
        lines = map(_requoted_unless_well_formed, lines)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error as error:
        raise SourceError(f"{name}, line {reader.line_num}: {error}.", "Mend the quotes of that row.") from None


def _requoted_unless_well_formed(line: str) -> str:
    if '"' not in line:
        return line
    cells = line.rstrip("\r\n").split("\t")
    stray = re.compile(r'"(?:[^"]|"")*"[^"].*')  # A cell such as: "Hello," she said
    return (
        "\t".join('"{}"'.format(cell.replace('"', '""')) if stray.fullmatch(cell) else cell for cell in cells)
        + line[len(line.rstrip("\r\n")) :]
    )


def _split_list(lines: Iterable[str], head: list[str]) -> Iterator[tuple[int, Row]]:
    """A name, then numbers or one text."""
    rests = [
        row[1].split() for row in map(_name_and_rest, head[-_SAMPLE_LINES // 2 :][-max(1, len(head) - 2) :]) if row[1:]
    ]
    numbers = len(set(map(len, rests))) == 1 and all(is_number(cell) for rest in rests for cell in rest)
    for number, line in enumerate(lines, 1):
        row = _name_and_rest(line)
        yield number, [row[0], *row[1].split()] if numbers and row[1:] else row


def _name_and_rest(line: str) -> Row:
    line = line.strip()
    if end := _end_of_file_name(line + " "):  # The name may hold spaces.
        return [part for part in (line[:end], line[end:].strip()) if part]
    return line.split(None, 1)


def _end_of_file_name(text: str) -> int | None:
    return next((match.end(1) for match in _EXTENSION_THEN_SPACE.finditer(text) if media_of(match[1])), None)


def _count_titles(rows: list[Row], width: int, is_data: Callable[[Row], bool]) -> int:
    """Leading rows with one cell filled, above a table that is wider."""
    for count, row in enumerate(rows[: _MOST_TITLE_ROWS + 1]):
        filled = [cell for cell in row if cell.strip()]
        lone = len(filled) == 1 and row[0].strip() and (len(row) < width or not is_data(row))
        if (
            width == 1
            or not lone
            or count == len(rows) - 1
            or (len(row) == width - 1 and is_data(rows[count + 1]) and not is_number(row[0]) and " " not in row[0])
        ):
            return count
    return 0


def _unique(header: Row) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate(header, 1):
        name = cell.strip() or f"column{number}"
        names.append(f"{name}_{number}" if name in names else name)
    return names


def _fitted(row: Row, width: int, line: int, name: str) -> Row:
    if len(row) == width:
        return row
    if any(row[width:]):
        raise SourceError(
            f"{name}, line {line}, has {len(row)} cells where the table has {width} columns.",
            "Put quotes around cells that hold the delimiter, or remove the row.",
        )
    return (row + [""] * width)[:width]
