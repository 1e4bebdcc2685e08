"""Finds every blob that a value may cite, with no schema: the walk that says what must be kept.

`BlobClosure` answers the other question, whether a chat is complete. Here a false hit merely keeps
a row.
"""

import binascii
import hashlib
import re
import string
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from cursorkit.format import keys
from cursorkit.format.keys import DISK_KV, ValueKind
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.text import bytesearch
from cursorkit.text.jsontext import BadJsonError, as_text, check_structure, try_parse
from cursorkit.text.protobuf import DIGEST_BYTES, NotProtobufError, decode_base64, delimited_fields

_ALPHABET = (string.ascii_letters + string.digits + "+/-_").encode()
_TEXT = string.printable.encode()
_CLASSES = bytes(ord("a" if n in _ALPHABET else "." if n in _TEXT else "!") for n in range(256))
_SHORTEST_ENCODED = b"a" * 43
_AFTER_LENGTH = re.compile(rb" (?=(.{32}))", re.DOTALL)  # in a protobuf, a hash follows 0x20
_RUN = re.compile(rb"a*")
_HEX_RUN = re.compile(rb"[0-9a-fA-F]{64,}")
_HEX = re.compile(rb"(?:[0-9a-fA-F]{2})+")
_ENCODED_MEMBER = re.compile(rb'"(conversationState|toolCallBinary)"\s*:\s*"([^"]{2,})"')
_ORIGINAL_FILE_KEY = re.compile(rb'"contentKey"\s*:\s*("ofsContent:[^"]+")')
_HOST_LISTS = "agentHost:"
_DEEPEST = 3
_EMPTY = hashlib.sha256().digest()


def digest_in(key: str) -> bytes | None:
    """The hash that a shared row's key ends in."""
    with suppress(ValueError):
        return bytes.fromhex(key[-64:]) if keys.is_shared(key) else None
    return None


def can_be_traced(digest: bytes) -> bool:
    """A raw citation is found by its bytes that are no text, which nearly every hash has."""
    return b"!" in digest.translate(_CLASSES)


def matches_its_hash(row: Row) -> bool:
    data, digest = row.value or b"", digest_in(row.key)
    if hashlib.sha256(data).digest() == digest or (digest == _EMPTY and data in (b"\0", b"00")):
        return True
    return (
        _HEX.fullmatch(data) is not None
        and hashlib.sha256(binascii.unhexlify(data)).digest() == digest
    )


def cited_by(row: Row) -> set[bytes]:
    """Whatever in a value could be a hash: raw, in hex, or within hex or base64."""
    data, found = row.value or b"", set[bytes]()
    if row.key.startswith(_HOST_LISTS):  # these hold hashes with nothing before them
        found.update(data[n : n + DIGEST_BYTES] for n in range(len(data) - DIGEST_BYTES + 1))
    is_escaped = data[:1] in b'{["' and bytesearch.contains(data, b"\\/")
    _gather(data.replace(b"\\/", b"/") if is_escaped else data, found, 0)
    return found


def original_file_keys(row: Row) -> set[str]:
    """Returns the keys of the files' original texts that a row cites, if it is a chat's record."""
    if not (row.value and keys.RECORD.has(row.key)):
        return set()
    cited = (as_text(try_parse(quoted)) for quoted in _ORIGINAL_FILE_KEY.findall(row.value))
    return set(filter(None, cited))


def borrowed_keys(row: Row) -> set[str]:
    """Returns those among them that another chat owns. A fork cites its original's."""
    return {key for key in original_file_keys(row) if keys.chat_of(key) != keys.chat_of(row.key)}


def borrowers_in(database: Database) -> dict[str, set[str]]:
    """Returns, by the key of a file's original text, the chats besides its owner that cite it."""
    found = defaultdict(set)
    for record in database.rows_as_written(DISK_KV, keys.RECORD.prefix):
        for key in borrowed_keys(record):
            found[key].add(keys.parse(record.key).owner_id)
    return dict(found)


def _gather(data: bytes, found: set[bytes], depth: int) -> None:
    if len(data) == DIGEST_BYTES:
        found.add(data)
    classes, position = data.translate(_CLASSES), 0
    if classes.count(b"!", 0, 512) > 64:  # there is little text to pass over
        found.update(_AFTER_LENGTH.findall(data))
        position = len(data)
    while (binary := classes.find(b"!", position)) >= 0:
        if (space := data.find(b" ", max(binary - DIGEST_BYTES, position))) < 0:
            break
        position = space + 1
        if space < binary or classes.find(b"!", position, position + DIGEST_BYTES) >= 0:
            found.add(data[position : position + DIGEST_BYTES])
    end = 0
    while (start := classes.find(_SHORTEST_ENCODED, end)) >= 0:
        end = match.end() if (match := _RUN.match(classes, start)) else len(data)
        _gather_encoded(data[start:end], found, depth)


def _gather_encoded(run: bytes, found: set[bytes], depth: int) -> None:
    decoded, is_hex = list[bytes](), False
    for digits in _HEX_RUN.findall(run):
        is_hex = len(digits) == len(run)
        last = len(digits) - 64
        starts = range(last + 1) if last <= 64 else (*range(0, last, 64), last)
        found.update(binascii.unhexlify(digits[n : n + 64]) for n in starts)
        if last:
            odd = len(digits) % 2
            decoded += {
                binascii.unhexlify(each) for each in (digits[odd:], digits[: len(digits) - odd])
            }
    if not is_hex:
        decoded.append(decode_base64(run))
    for each in decoded if depth < _DEEPEST else ():
        _gather(each, found, depth + 1)


def undecodable(row: Row) -> str | None:
    """Why a row may cite blobs that `cited_by` can't see."""
    family, data = keys.family_of(row.key), row.value
    if data is None:
        return None if row.is_null else "it is too large to read"
    if family is keys.BLOB:
        return None if matches_its_hash(row) else "it does not match its hash"
    if family and family.value is ValueKind.POINTER:
        is_hash = (
            len(data) == DIGEST_BYTES or _HEX.fullmatch(data.strip(b'"')) or not data.strip(b'"')
        )
        return None if is_hash else "it is no hash"
    if family is keys.STATE and not (_is_protobuf(data) or _decodes(data.strip(b'"'))):
        return "it does not decode"
    if family is keys.RECORD:
        try:
            check_structure(data)
        except BadJsonError:
            return "it is damaged"
    for name, encoded in (
        _ENCODED_MEMBER.findall(data) if family in (keys.RECORD, keys.MESSAGE) else ()
    ):
        if not _decodes(encoded.replace(b"\\/", b"/")):
            return f"its {name.decode()} does not decode"
    return None


def _decodes(text: bytes) -> bool:
    if _HEX.fullmatch(text) and _is_protobuf(binascii.unhexlify(text)):
        return True
    digits = text.removeprefix(b"~").rstrip(b"=")
    decoded = decode_base64(digits, strict=True)
    return bool(decoded or not digits) and _is_protobuf(decoded)


def _is_protobuf(data: bytes) -> bool:
    try:
        delimited_fields(data)
    except NotProtobufError:
        return False
    return True


def stored_digests(database: Database) -> Iterator[bytes]:
    """Of every blob of either kind, from the key index alone."""
    for family in keys.families(value=ValueKind.HASHED):
        for key, _ in database.rowids(DISK_KV, family.prefix):
            with suppress(binascii.Error):
                yield binascii.unhexlify(key[-64:])


def reachable(database: Database, cited: set[bytes], unvisited: set[bytes]) -> Iterator[Row]:
    """Yields the blobs that those hashes lead to, and takes each out of `unvisited`."""
    while found := cited & unvisited:
        unvisited -= found
        cited = set()
        for digest in sorted(found):
            for key in (keys.BLOB.prefix + digest.hex(), keys.CONTENT.prefix + digest.hex()):
                if row := database.get(DISK_KV, key):
                    cited |= cited_by(row) & unvisited
                    yield row
