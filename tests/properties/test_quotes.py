"""A table with tabs or bars comes back exactly or is refused, whether or not its writer thought of quotes."""

import csv
import io
import random
from collections import Counter
from pathlib import Path

import pytest

from aiinfra_data import SourceError
from aiinfra_data.sources.tables.table_files import read_table

# Plain text has no doubled quotes, since such a file can be the very bytes that a writer gives for other cells.
PLAIN = ["word", "two words", "yes, sir", '"opens', 'closes"', '"Whole."', '"Hi," she said', 'a "word" here', '5"', '"']
WRITTEN = [*PLAIN, "a{0}b", "a\nb", "a{0}b\nc", "a\nq{0}c", "code:\n{0}return 1", "x\n7{0}y", "a\n\nb", "a{0}b\nc{0}d"]


def random_table(generator, texts, delimiter):
    kinds = generator.choices(["id", "text", "text"], k=generator.randint(2, 4))
    texts = [text.format(delimiter) for text in generator.sample(texts, 3)] + ["word"] * generator.randint(0, 6)
    rows = [
        [str(number) if kind == "id" else generator.choice(texts) for kind in kinds]
        for number in range(generator.randint(1, 7))
    ]
    rows.insert(generator.randint(0, len(rows)), ["9" if kind == "id" else "plain, too" for kind in kinds])
    return [list("abcd")[: len(kinds)], *rows]


def outcome(text, table):
    Path("t.tsv").write_text(text, newline="")
    try:
        batches = list(read_table("t.tsv", "t.tsv", lambda row: False, lambda note: None))
    except SourceError as error:
        if "quoting" not in str(error):
            raise
        return "refused"
    assert [list(batches[0]), *map(list, zip(*batches[0].values(), strict=True))] == table, text
    return "exact"


@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, None])
def test_a_table_comes_back_exactly_or_is_refused(delimiter, quoting):
    outcomes = Counter()
    for seed in range(500):
        table = random_table(random.Random(seed), PLAIN if quoting is None else WRITTEN, delimiter)
        file = io.StringIO()
        if quoting is None:
            file.writelines(delimiter.join(row) + "\n" for row in table)
        else:
            csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(table)
        outcomes[outcome(file.getvalue(), table)] += 1
    assert outcomes["exact"] > 400
