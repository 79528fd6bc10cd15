"""Refuses the tables and lists of classes that a scan cannot reach, before anything is listed or copied."""

import re

from aiinfra_data.errors import UsageError, one_line, without_secrets
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.table import SOURCE, described

_URL = re.compile(r"[a-z][\w+.-]+://")


def refuse_urls(layout: Layout) -> None:
    """Fails if the layout names a file by a URL, since its files are looked for only on disk and in the source."""
    paths = [
        *(("--table", described(table).pattern) for table in layout.tables),
        *(("--rows", described(table).pattern) for table in layout.rows),
        ("--classes", layout.classes_file or ""),
    ]
    for flag, path in paths:
        if _URL.match(path):
            way = "Give that URL as the source." if flag == "--rows" else "Download the file, and give its path."
            raise UsageError(
                f"{flag} takes a path, and {one_line(without_secrets(path))} is a URL.",
                f"{way} If the file lies in the source, give its path from the top of the source.",
            )


def refuse_tables_beside_url(layout: Layout, url: str) -> None:
    """Fails if the layout needs a table that lies outside the source at this URL."""
    for table in map(described, layout.beside(url).tables):
        if table.pattern.startswith(f"{SOURCE}/") and not table.optional:
            raise UsageError(
                f"The table {one_line(table.pattern)} lies outside {one_line(url)}, "
                "and at a URL only what lies inside the source is read.",
                "Download the table, and give its path.",
            )
