"""Takes the secrets out of what goes into an archive."""

import shutil
from pathlib import Path

from cursorkit.chats.scan import file_pieces, plain_value
from cursorkit.format import keys
from cursorkit.format.blobs.completeness import decode_state
from cursorkit.format.keys import CLI_BLOBS, CLI_META, DISK_KV, ValueKind
from cursorkit.format.links import without_encoded
from cursorkit.format.messages.texts import TextPlace, texts_in
from cursorkit.format.stores.cli import edited_meta
from cursorkit.secrets.masking import Masker
from cursorkit.secrets.redaction import Redactor
from cursorkit.sqlite.rows import Row
from cursorkit.sqlite.writing import OwnDatabase
from cursorkit.system.copying import create_private
from cursorkit.system.files import open_buffered, read_small
from cursorkit.text.jsontext import (
    Json,
    decode_file,
    dumps,
    encoding_of_file,
    to_bytes,
    to_text,
    try_parse,
)


class ArchiveMasking:
    """Masks the secrets in what goes into an archive. With no masker, it changes nothing."""

    def __init__(self, mask: Masker | None = None) -> None:
        self.mask, self._redact = mask, Redactor(mask)
        self.omissions = 0
        """How many things it has left out, because they could not be masked."""

    def _has_secret(self, data: bytes) -> bool:
        """Returns True if masking is on, and would change any text in a stored value."""
        texts = (to_text(text) for _, text in texts_in(data, TextPlace(), ()))
        return self.mask is not None and any(self.mask(text) != text for text in texts)

    def _must_go(self, data: bytes) -> bool:
        """Returns True, and counts an omission, if data that can't be edited holds a secret."""
        has_secret = self._has_secret(data)
        if has_secret:
            self.omissions += 1
        return has_secret

    def value(self, value: Json) -> Json:
        """Returns a masked copy of a JSON value, less any encoded member that holds a secret."""
        return self._redact(without_encoded(value, self._must_go)) if self.mask else value

    def data(self, data: bytes) -> bytes:
        """Returns stored bytes with their secrets masked, as JSON if they parse, else as text."""
        if self.mask is None:
            return data
        if isinstance(value := try_parse(data), dict | list):
            masked = self.value(value)
            return data if masked == value else to_bytes(dumps(masked))
        return to_bytes(self.mask(to_text(data)))

    def row(self, row: Row) -> Row | None:
        """Returns a masked row, or None for a blob or a state that holds a secret."""
        if self.mask is None or row.value is None:
            return row
        family = keys.family_of(row.key)
        kind = family.value if family else ValueKind.OPAQUE
        if kind in (ValueKind.HASHED, ValueKind.STATE):
            data = (
                decode_state(row.value)
                if kind is ValueKind.STATE
                else plain_value(row.key, row.value)
            )
            return None if self._must_go(data) else row
        value = self.data(row.value)
        prefix = family.prefix if family else ""
        key = prefix + self.mask(row.key.removeprefix(prefix))
        return Row(key, row.storage, len(value), value)

    def name(self, name: str) -> str:
        """Returns a file's name in the archive with its secrets masked, as a title's may be."""
        return self.mask(name) if self.mask else name

    def text_file(self, source: Path, target: Path) -> Path:
        """Returns the file to archive: `source` itself, or a masked copy of it at `target`."""
        if self.mask is None or not any(map(self._has_secret, file_pieces(source))):
            return source
        with open_buffered(source) as reading, create_private(target) as writing:
            encoding = encoding_of_file(reading.peek(4)[:4])
            if not encoding.startswith("utf-8"):
                # Its raw bytes are masked as well, since it may only begin like such a file.
                text = self.mask(decode_file(read_small(source)))
                writing.write(self.data(text.encode(encoding)))
            elif source.suffix == ".jsonl":
                writing.writelines(self.data(line.rstrip(b"\n")) + b"\n" for line in reading)
            else:
                writing.write(self.data(read_small(source)))
        shutil.copystat(source, target)
        return target

    def store(self, database: OwnDatabase) -> None:
        """Deletes the blobs with secrets from a private copy of a chat's own database."""
        if self.mask is None:
            return
        for table in (CLI_BLOBS, DISK_KV):
            rows = database.scan(table)
            for key in [
                row.key for row in rows if self._must_go(plain_value(row.key, row.value or b""))
            ]:
                database.delete(table, key)
        if meta := edited_meta(database, self.value):
            database.put(CLI_META, meta)
        database.run("VACUUM")
