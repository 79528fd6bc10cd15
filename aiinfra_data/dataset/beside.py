"""Decides whether a dataset's storage options also reach a file that the same call names, such as a list of keys."""

import re

from aiinfra_data.stores import Location, StorageOptions

_SERVICE = re.compile(r"s3(?=a?://)|https?://[^/?]*|[^/]*(?=://)")


def options_beside(dataset: Location, file: object, options: StorageOptions | None) -> StorageOptions | None:
    """Returns the options if they are also meant for the file, and otherwise None.

    Another kind of store would not know the options, and another web server must not get their token.
    A local dataset has no use for options, so they are meant for the file.
    """
    return options if _service(dataset) in (None, _service(file)) else None


def _service(location: object) -> str | None:
    match = isinstance(location, str) and _SERVICE.match(location)
    return match[0] if match else None
