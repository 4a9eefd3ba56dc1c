"""The envelope of a record: its place in the chain, its hash and its signature."""

import hashlib
import hmac
import json
import re
from typing import NamedTuple

import msgspec

from actwarden.telemetry.entries import VERSION, Entry

_HEAD = re.compile(rb'\{"v":(\d{1,9}),"seq":(\d{1,18}),"prev":"([0-9a-f]{64})",')
_TAIL = re.compile(rb',"hash":"([0-9a-f]{64})"(?:,"hmac":"([0-9a-f]{64})")?\}\Z')
_LONGEST_TAIL = 149
_SHORTEST_KEY = 16


class Link(NamedTuple):
    seq: int
    hash: str
    hmac: str | None = None


START = Link(0, "0" * 64)


class Envelope(NamedTuple):
    version: int
    prev: str
    link: Link
    intact: bool
    """Whether the line still has the hash that it states."""


def checked_key(key: bytes | str | None) -> bytes | None:
    if not isinstance(key, bytes | str | None):
        raise TypeError(f"An audit key is bytes or a str, not a {type(key).__name__}.")
    key = key.encode(errors="surrogateescape") if isinstance(key, str) else key
    if key is not None and len(key) < _SHORTEST_KEY:
        raise ValueError(f"An audit key needs {_SHORTEST_KEY} bytes or more; this has {len(key)}.")
    return key


def body_of(entry: Entry) -> bytes:
    """ASCII only, so that no text of an action's can end the line or act on a terminal."""
    text = json.dumps(msgspec.to_builtins(entry), separators=(",", ":"), allow_nan=False)
    return text[1:-1].encode()


def seal(body: bytes, after: Link, key: bytes | None) -> tuple[bytes, Link]:
    hashed = _head(after) + body
    digest = hashlib.sha256(hashed).hexdigest()
    link = Link(after.seq + 1, digest, None if key is None else _signature(digest, key))
    signed = f',"hmac":"{link.hmac}"' if link.hmac else ""
    return hashed + f',"hash":"{digest}"{signed}}}\n'.encode(), link


def unseal(line: bytes) -> Envelope | None:
    """`line` is without its line ending. None if it is no whole record."""
    head, tail = _HEAD.match(line), _TAIL.search(line, max(len(line) - _LONGEST_TAIL, 0))
    if head is None or tail is None:
        return None
    link = Link(int(head[2]), tail[1].decode(), tail[2].decode() if tail[2] else None)
    intact = hashlib.sha256(line[: tail.start()]).hexdigest() == link.hash
    return Envelope(int(head[1]), head[3].decode(), link, intact)


def is_signed(link: Link, key: bytes) -> bool:
    return hmac.compare_digest(link.hmac or "", _signature(link.hash, key))


def could_be_torn(line: bytes, after: Link) -> bool:
    """Whether it is the start of the record that was due. A loss of power leaves zeros."""
    line, due = line.strip(b"\0"), _head(after)
    if not due.startswith(line[: len(due)]):
        return False
    try:
        json.JSONDecoder().raw_decode(line.decode("latin-1"))
    except (ValueError, RecursionError):
        return True
    return False


def _head(after: Link) -> bytes:
    return f'{{"v":{VERSION},"seq":{after.seq + 1},"prev":"{after.hash}",'.encode()


def _signature(digest: str, key: bytes) -> str:
    return hmac.digest(key, digest.encode(), "sha256").hex()
