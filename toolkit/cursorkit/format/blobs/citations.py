"""Finds every blob that a stored value may cite, to decide which blobs must be kept.

The search uses no schema and errs towards keeping, since a false hit merely keeps a row.
`completeness.BlobClosure` answers the other question, whether a chat has all of its blobs.
"""

import binascii
import hashlib
import re
import string
from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import suppress

from cursorkit.format import keys
from cursorkit.format.keys import DISK_KV, ValueKind
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.rows import Row
from cursorkit.text import bytesearch
from cursorkit.text.jsontext import BadJsonError, as_text, check_structure, try_parse
from cursorkit.text.protobuf import DIGEST_BYTES, NotProtobufError, decode_base64, delimited_fields

_BASE64_DIGITS = (string.ascii_letters + string.digits + "+/-_").encode()
_PRINTABLE = string.printable.encode()
_SHORTEST_ENCODED = b"a" * 43  # the byte classes of one hash in base64
_HASH_AFTER_LENGTH = re.compile(rb" (?=(.{32}))", re.DOTALL)  # in a protobuf, a hash follows 0x20
_DIGIT_RUN = re.compile(rb"a*")
_HEX_RUN = re.compile(rb"[0-9a-fA-F]{64,}")
_HEX = re.compile(rb"(?:[0-9a-fA-F]{2})+")
_ENCODED_MEMBER_NAMES = (b"conversationState", b"toolCallBinary")
_ENCODED_MEMBER = re.compile(rb'"(%b)"\s*:\s*"([^"]{2,})"' % b"|".join(_ENCODED_MEMBER_NAMES))
_ORIGINAL_FILE_KEY = re.compile(rb'"contentKey"\s*:\s*("ofsContent:[^"]+")')
_AGENT_HOST_PREFIX = "agentHost:"
_MAX_ENCODING_DEPTH = 3
_EMPTY_DIGEST = hashlib.sha256().digest()


def _byte_class(byte: int) -> bytes:
    """Classifies a byte: `a` for a base64 or hex digit, `.` for other text, and `!` for binary."""
    if byte in _BASE64_DIGITS:
        return b"a"
    if byte in _PRINTABLE:
        return b"."
    return b"!"


_BYTE_CLASSES = b"".join(map(_byte_class, range(256)))
"""A table for `bytes.translate` that replaces each byte with its class."""


def digest_in(key: str) -> bytes | None:
    """Returns the hash that a content-addressed row's key ends in, or None for any other key."""
    try:
        return bytes.fromhex(key[-64:]) if keys.is_shared(key) else None
    except ValueError:
        return None


def can_be_traced(digest: bytes) -> bool:
    """Returns True if `cited_by` can find this hash where it is stored as raw bytes.

    A raw hash is found by its bytes that are not text, and nearly every hash has some.
    """
    return b"!" in digest.translate(_BYTE_CLASSES)


def matches_its_hash(row: Row) -> bool:
    """Returns True if a blob's value, raw or decoded from hex, has the SHA-256 in its key."""
    data = row.value or b""
    digest = digest_in(row.key)
    if hashlib.sha256(data).digest() == digest:
        return True
    if digest == _EMPTY_DIGEST and data in (
        b"\0",
        b"00",
    ):  # the empty blob may be stored as a zero byte
        return True
    if not _HEX.fullmatch(data):
        return False
    return hashlib.sha256(binascii.unhexlify(data)).digest() == digest


def cited_by(row: Row) -> set[bytes]:
    """Returns everything in a row's value that could be a hash: raw, or inside hex or base64."""
    data = row.value or b""
    digests: set[bytes] = set()
    if row.key.startswith(
        _AGENT_HOST_PREFIX
    ):  # these rows hold hashes with no length byte before them
        starts = range(len(data) - DIGEST_BYTES + 1)
        digests.update(data[start : start + DIGEST_BYTES] for start in starts)
    may_be_json = data[:1] in b'{["'
    if may_be_json and bytesearch.contains(data, b"\\/"):
        data = data.replace(b"\\/", b"/")
    _collect_digests(data, digests, 0)
    return digests


def original_file_keys(row: Row) -> set[str]:
    """Returns the keys of the files' original texts that a row cites, if it is a chat's record."""
    if not (row.value and keys.RECORD.has(row.key)):
        return set()
    cited = (as_text(try_parse(quoted)) for quoted in _ORIGINAL_FILE_KEY.findall(row.value))
    return set(filter(None, cited))


def borrowed_keys(row: Row) -> set[str]:
    """Returns the keys of the original file texts that a chat's record cites and another chat owns.

    A fork cites those of the chat that it was forked from.
    """
    if not keys.RECORD.has(row.key):
        return set()
    return {key for key in original_file_keys(row) if keys.chat_of(key) != keys.chat_of(row.key)}


def borrowers_in(database: Database) -> dict[str, set[str]]:
    """Maps the key of each original file text to the chats, other than its owner, that cite it."""
    borrowers = defaultdict(set)
    for record in database.rows_as_written(DISK_KV, keys.RECORD.prefix):
        for key in borrowed_keys(record):
            borrowers[key].add(keys.parse(record.key).owner_id)
    return dict(borrowers)


def _collect_digests(data: bytes, digests: set[bytes], depth: int) -> None:
    """Adds every possible hash in `data` to `digests`, raw ones first and then encoded ones."""
    if len(data) == DIGEST_BYTES:
        digests.add(data)
    classes = bytesearch.translate(data, _BYTE_CLASSES)
    position = 0
    if classes.count(b"!", 0, 512) > 64:  # mostly binary, so there is little text to skip
        digests.update(_HASH_AFTER_LENGTH.findall(data))
        position = len(data)
    # A raw hash follows its length, 32, which is a space. Only spaces near a binary byte count.
    while (binary := classes.find(b"!", position)) >= 0:
        space = data.find(b" ", max(binary - DIGEST_BYTES, position))
        if space < 0:
            break
        position = space + 1
        if space < binary or classes.find(b"!", position, position + DIGEST_BYTES) >= 0:
            digests.add(data[position : position + DIGEST_BYTES])
    end = 0
    while (start := classes.find(_SHORTEST_ENCODED, end)) >= 0:
        run = _DIGIT_RUN.match(classes, start)
        end = run.end() if run else len(data)
        _collect_encoded_digests(data[start:end], digests, depth)


def _collect_encoded_digests(run: bytes, digests: set[bytes], depth: int) -> None:
    """Adds the possible hashes in a run of hex or base64 digits to `digests`.

    The run is also decoded, and what it decodes to is searched in turn.
    """
    decoded: list[bytes] = []
    is_all_hex = False
    for digits in _HEX_RUN.findall(run):
        is_all_hex = len(digits) == len(run)
        # A short run may have a hash at any offset. A long one is read as a series of hashes.
        last_start = len(digits) - 64
        starts = (
            range(last_start + 1) if last_start <= 64 else (*range(0, last_start, 64), last_start)
        )
        digests.update(binascii.unhexlify(digits[start : start + 64]) for start in starts)
        if last_start:
            # With an odd number of digits, the stray one may be at either end.
            stray = len(digits) % 2
            alignments = (digits[stray:], digits[: len(digits) - stray])
            decoded += {binascii.unhexlify(aligned) for aligned in alignments}
    if not is_all_hex:
        decoded.append(decode_base64(run))
    if depth < _MAX_ENCODING_DEPTH:
        for data in decoded:
            _collect_digests(data, digests, depth + 1)


def undecodable(row: Row) -> str | None:
    """Returns the reason why a row may cite blobs that `cited_by` can't see, or None."""
    family = keys.family_of(row.key)
    data = row.value
    if data is None:
        return None if row.is_null else "it is too large to read"
    if family is keys.BLOB:
        return None if matches_its_hash(row) else "it does not match its hash"
    if family and family.value is ValueKind.POINTER:
        unquoted = data.strip(b'"')
        is_readable = len(data) == DIGEST_BYTES or _HEX.fullmatch(unquoted) or not unquoted
        return None if is_readable else "it is no hash"
    if family is keys.STATE and not (_is_protobuf(data) or _is_encoded_protobuf(data.strip(b'"'))):
        return "it does not decode"
    if family is keys.RECORD:
        try:
            check_structure(data)
        except BadJsonError:
            return "it is damaged"
    may_be_encoded = any(bytesearch.contains(data, name) for name in _ENCODED_MEMBER_NAMES)
    if family in (keys.RECORD, keys.MESSAGE) and may_be_encoded:
        for name, encoded in _ENCODED_MEMBER.findall(data):
            if not _is_encoded_protobuf(encoded.replace(b"\\/", b"/")):
                return f"its {name.decode()} does not decode"
    return None


def _is_encoded_protobuf(text: bytes) -> bool:
    """Returns True if text is a well-formed protobuf message in hex or in base64."""
    if _HEX.fullmatch(text) and _is_protobuf(binascii.unhexlify(text)):
        return True
    digits = text.removeprefix(b"~").rstrip(b"=")
    decoded = decode_base64(digits, strict=True)
    if digits and not decoded:  # the digits are not valid base64
        return False
    return _is_protobuf(decoded)


def _is_protobuf(data: bytes) -> bool:
    """Returns True if the bytes are a well-formed protobuf message."""
    try:
        delimited_fields(data)
    except NotProtobufError:
        return False
    return True


def stored_digests(database: Database) -> Iterator[bytes]:
    """Yields the hash of every stored blob and file content, reading only the key index."""
    for family in keys.families(value=ValueKind.HASHED):
        for key, _ in database.rowids(DISK_KV, family.prefix):
            with suppress(binascii.Error):
                yield binascii.unhexlify(key[-64:])


def reachable(
    database: Database, cited: set[bytes], stored: Set[bytes], visited: set[bytes]
) -> Iterator[Row]:
    """Yields the blobs that the `cited` hashes lead to, directly or through other blobs.

    Only hashes in `stored` are followed. Each one is added to `visited`, and those in it are not.
    """
    pending = (cited & stored) - visited
    while pending:
        visited |= pending
        cited_next: set[bytes] = set()
        for digest in sorted(pending):
            for key in (keys.BLOB.prefix + digest.hex(), keys.CONTENT.prefix + digest.hex()):
                if row := database.get(DISK_KV, key):
                    cited_next |= cited_by(row) & stored
                    yield row
        pending = cited_next - visited
