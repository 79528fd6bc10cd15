"""Small files that carry their own checksum, so that damage to one is never taken for its content."""

import json
from typing import Any

from aiinfra_data.base.hashing import file_checksum

_CHECKSUM_DIGITS = 16


def seal(content: Any) -> bytes:
    """Encodes the content as JSON with its checksum. docs/format.md fixes this form for `part.json`."""
    return json.dumps({"checksum": file_checksum(json.dumps(content).encode()), "content": content}).encode()


def unseal(data: bytes) -> Any:
    """Returns the content, or raises ValueError for anything that `seal` did not make."""
    sealed = json.loads(data)
    if not isinstance(sealed, dict) or seal(sealed.get("content")) != data:
        raise ValueError("the checksum does not match")
    return sealed["content"]


def seal_bytes(data: bytes) -> bytes:
    """Puts the checksum before content that is not JSON."""
    return file_checksum(data).encode() + data


def unseal_bytes(sealed: bytes) -> bytes:
    """Returns the content, or raises ValueError for anything that `seal_bytes` did not make."""
    data = sealed[_CHECKSUM_DIGITS:]
    if file_checksum(data).encode() != sealed[:_CHECKSUM_DIGITS]:
        raise ValueError("the checksum does not match")
    return data
