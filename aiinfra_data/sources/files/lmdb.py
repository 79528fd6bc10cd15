"""Reads another tool's LMDB database as a folder in which each key is a file."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from aiinfra_data.base.sizes import MB
from aiinfra_data.base.strings import Strings, to_text
from aiinfra_data.dataset.manifest import stays_inside
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.errors import some_of
from aiinfra_data.sources.files.members import DamagedArchiveError, Members
from aiinfra_data.sources.scratch import Scratch

BOOKKEEPING = re.compile(r"__\w+__|num[-_]samples|nSamples|length")
_MOST_DATABASES = 1024
_DATABASE_RECORD = 48  # The main database holds a value of this size for each named one.


def list_lmdb(path: str, scratch: Scratch) -> Members:
    import lmdb

    spool, names, batches = scratch.new_spool(), [], []
    renamed = []
    try:
        with (
            lmdb.open(path, subdir=False, readonly=True, lock=False, max_dbs=_MOST_DATABASES + 1) as database,
            database.begin() as transaction,
        ):
            # Touching a page that is not there would kill the process.
            if (database.info()["last_pgno"] + 1) * database.stat()["psize"] > os.path.getsize(path):
                raise DamagedArchiveError("the LMDB file is cut short")
            values: list[bytes] = []
            held = 0
            for keys, value in _items(database, transaction):
                name = b"/".join(map(_name, keys))
                names.append(name)
                if name != b"/".join(keys):
                    renamed.append(to_text(name))
                values.append(value)
                held += len(value)
                if held > 16 * MB:
                    batches.append(spool.add(values))
                    values, held = [], 0
            batches.append(spool.add(values))
    except lmdb.Error as error:
        for number in errno.errorcode:  # The library gives the system's error only as text.
            if number != errno.EINVAL and str(error).endswith(f": {os.strerror(number)}"):
                raise OSError(number, os.strerror(number), path) from None
        raise DamagedArchiveError(f"it cannot be read as LMDB ({error})") from None
    notes = []
    if renamed:
        notes.append(f"keys that cannot be file names are written in hex ({len(renamed):,}): {some_of(renamed)}.")
    return Members(replace(Entries.concat(batches), names=Strings.of(names)), notes=notes)


def _items(database: Any, transaction: Any) -> Iterator[tuple[list[bytes], bytes]]:
    """Yields each value with its keys. In a named database, the first key is the name of that database."""
    import lmdb

    for key, value in transaction.cursor():
        inner = None
        if len(value) == _DATABASE_RECORD and b"\0" not in key:
            with suppress(lmdb.IncompatibleError, lmdb.NotFoundError):  # It is an ordinary value of that size.
                inner = database.open_db(key, txn=transaction, create=False)
        if inner is None:
            yield [key], value
        else:
            yield from (([key, inner_key], held) for inner_key, held in transaction.cursor(inner))


def _name(key: bytes) -> bytes:
    text = to_text(key)
    return key if text.isprintable() and stays_inside(text) and not text.startswith(".") else key.hex().encode()
