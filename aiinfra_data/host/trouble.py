"""Tells trouble of the machine from a bad file. The first stops any job, and only the second may be skipped."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from aiinfra_data.errors import AiinfraError, StoreError

_MORE_DESCRIPTORS = "Raise the limit with `ulimit -n 4096` or lower --workers, then run the same command again."
_MORE_MEMORY = "Give the job more memory, or lower --workers or --shard, then run the same command again."
_MORE_SPACE = "Free some space, then run the same command again."
_CHECK_THE_MOUNT = "Check the disk, the mount and the network, then run the same command again."
_ADVICE = {
    **dict.fromkeys((errno.EMFILE, errno.ENFILE), _MORE_DESCRIPTORS),
    **dict.fromkeys((errno.ENOMEM, errno.ENOBUFS), _MORE_MEMORY),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), _MORE_SPACE),
}
# These say something about the one file that was asked for. Any other error may hit good files as well.
_ABOUT_THE_FILE = frozenset(
    (errno.ENOENT, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ENXIO)
)


def stop_on_machine_trouble(error: BaseException, name: str) -> None:
    """Raises an error that stops the job, unless this failure to read `name` is the fault of that file.

    Call it first in every handler that takes a failure for a bad file. Libraries report bad content as an OSError with
    no number, so such an error counts as the file's.
    """
    if isinstance(error, MemoryError):
        raise AiinfraError(f"Memory ran out while reading {name}.", _MORE_MEMORY) from None
    if isinstance(error, OSError) and error.errno and error.errno not in _ABOUT_THE_FILE:
        problem = f"Cannot read {name}: {os.strerror(error.errno)}. That is no fault of the file."
        raise StoreError(problem, _ADVICE.get(error.errno, _CHECK_THE_MOUNT)) from None


@contextmanager
def machine_trouble_explained() -> Iterator[None]:
    """Gives a message with a next step to any failure of the machine that the body did not explain itself."""
    try:
        yield
    except MemoryError:
        raise AiinfraError("Memory ran out.", _MORE_MEMORY) from None
    except BrokenPipeError:
        raise  # Whoever read the output has stopped, and needs no message.
    except OSError as error:
        if not error.errno:
            raise
        where = f" ({os.fsdecode(error.filename)})" if isinstance(error.filename, str | bytes) else ""
        raise StoreError(f"The system refused: {os.strerror(error.errno)}{where}.", advice_for(error)) from None


def advice_for(error: OSError) -> str:
    return _ADVICE.get(error.errno or 0, "Check the path and its permissions.")
