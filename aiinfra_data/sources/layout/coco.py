"""Reads the annotations of a COCO file, grouped by their images."""

import reprlib
from typing import Any, NamedTuple

from aiinfra_data.errors import SourceError
from aiinfra_data.sources.layout.new_fields import free_name
from aiinfra_data.sources.layout.table_search import FoundTable
from aiinfra_data.sources.tables.advice import or_exclude
from aiinfra_data.sources.tables.json_rows import load_json
from aiinfra_data.sources.tables.text import open_text


class Coco(NamedTuple):
    files: list[Any]
    annotations: list[list[dict[str, Any]]]
    """Holds the annotations of each file."""
    records: list[dict[str, Any]]
    """Holds each file's own entry in `images`."""
    lists_annotations: bool


class MalformedCocoError(SourceError):
    """The JSON has the outline of COCO, but some of its entries do not have COCO's form."""


def read_coco(table: FoundTable) -> Coco | None:
    """Returns None for JSON of another form. It fails on COCO whose ids leave in doubt what belongs to what."""
    try:
        with open_text(table.path, table.name, table.description.encoding) as text:
            content = load_json(text, table.name)
    except SourceError:
        if table.automatic:
            raise
        return None  # It may be JSON lines. If not, the reader of tables says what is wrong.
    try:
        images = [(image["id"], image["file_name"]) for image in content["images"]]
        categories = [(category["id"], category["name"]) for category in content.get("categories", ())]
        annotations = [(annotation["image_id"], annotation) for annotation in content.get("annotations", ())]
        files = _by_id(images, "images", table)
        names = _by_id(categories, "categories", table)
    except (KeyError, TypeError) as error:
        if not _has_outline_of_coco(content):
            return None
        fault = f"an entry has no {error}" if isinstance(error, KeyError) else "an entry or an id has the wrong type"
        raise MalformedCocoError(f"{table.name} looks like COCO, but {fault}.") from None
    rows: dict[Any, list[dict[str, Any]]] = {image: [] for image in files}
    for image, annotation in annotations:
        if isinstance(image, list | dict) or image not in rows:
            raise SourceError(
                f"{table.name} has an annotation for the image id {reprlib.repr(image)}, but no such image.",
                or_exclude("Mend it", table.name),
            )
        rows[image].append(_with_category(annotation, names))
    records = {image["id"]: image for image in content["images"]}
    return Coco(list(files.values()), list(rows.values()), list(records.values()), "annotations" in content)


def _has_outline_of_coco(content: Any) -> bool:
    if not isinstance(content, dict) or "annotations" not in content or not isinstance(content.get("images"), list):
        return False
    return any(isinstance(image, dict) and "file_name" in image for image in content["images"])


def _by_id(pairs: list[tuple[Any, Any]], what: str, table: FoundTable) -> dict[Any, Any]:
    names: dict[Any, Any] = {}
    for number, name in pairs:
        if (other := names.setdefault(number, name)) != name:
            both = f"{reprlib.repr(other)} and {reprlib.repr(name)}"
            raise SourceError(
                f"In {table.name}, two {what} have the id {reprlib.repr(number)}: {both}.",
                or_exclude("Mend it", table.name),
            )
    return names


def _with_category(annotation: dict[str, Any], names: dict[Any, Any]) -> dict[str, Any]:
    number = annotation.get("category_id")
    name = None if isinstance(number, list | dict) else names.get(number)
    if name is None or annotation.get("category") == name:
        return annotation
    key = free_name("category_name", annotation) if "category" in annotation else "category"
    return {**annotation, key: name}
