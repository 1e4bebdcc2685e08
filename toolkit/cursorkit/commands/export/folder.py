"""The directory of an export. In it, only an untouched file of an earlier export is replaced."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from cursorkit.commands.export import stamps
from cursorkit.commands.export.names import Names
from cursorkit.commands.export.stamps import ExportStamp
from cursorkit.errors import CursorkitError
from cursorkit.reporting import Warnings
from cursorkit.system import disk
from cursorkit.system.files import is_real_directory, list_directory


@dataclass(frozen=True)
class FileKind:
    suffix: str
    heads: dict[int, str]
    """How a file begins in each version of the stamp, with `%s` for the stamp."""

    def head(self, stamp: ExportStamp) -> bytes:
        return f"{self.heads[stamp.version] % str(stamp)}\n".encode()


class ExportOutcome(StrEnum):
    """What an export did with a chat's file."""

    CREATED = "created"
    UPDATED = "updated"
    UNCHANGED = "unchanged"


class ExportFolder:
    def __init__(
        self, directory: Path, kind: FileKind, warnings: Warnings, *, renames: bool
    ) -> None:
        """With `renames`, a file does not keep an earlier name, which may spell a secret."""
        self._renames = renames
        self.directory, self._kind, self._warnings = directory, kind, warnings
        self.files: dict[str, list[tuple[Path, ExportStamp]]] = defaultdict(list)
        """Those that carry a stamp, by its key."""
        self._names: dict[Path, Names] = {}
        self.look_in(directory)

    def look_in(self, folder: Path) -> None:
        if folder in self._names or not (folder == self.directory or is_real_directory(folder)):
            return
        existing = list_directory(folder)
        self._names[folder] = Names(each.name for each in existing)
        for file in existing:
            if file.name.endswith(self._kind.suffix) and (stamp := stamps.read_stamp(file)):
                self.files[stamp.chat].append((file, stamp))

    def write(
        self, key: str, new_name: Path, body: Iterable[str], messages: Callable[[], int]
    ) -> tuple[Path, ExportOutcome]:
        """`new_name` has no suffix. `messages` gives how many the body had, once it is written."""
        digest = hashlib.sha256()
        with disk.atomic_write(self.directory / key, private=True, durable=False) as written:
            with written.temporary.open("wb") as file:
                file.write(self._kind.head(stamps.BLANK))
                for piece in body:
                    data = piece.encode("utf-8", "backslashreplace")
                    digest.update(data)
                    file.write(data)
                target, old = self._own_file(key, messages()) or (self._new_file(new_name), None)
                former = None
                if self._renames and old and not target.name.startswith(new_name.name):
                    self.files[key].remove((target, old))
                    former, target, old = target, self._new_file(new_name), None
                stamp = ExportStamp(
                    key, messages(), stamps.check_of(target.name, digest.hexdigest())
                )
                file.seek(0)
                file.write(self._kind.head(stamp))
            if old is None:
                # Fails if something took the name meanwhile, where a rename would replace it.
                target.touch(mode=0o600, exist_ok=False)
                self.files[key].append((target, stamp))
            written.path = None if stamp == old else target
        if former:
            former.unlink()
        if stamp == old:
            return target, ExportOutcome.UNCHANGED
        return target, ExportOutcome.UPDATED if old or former else ExportOutcome.CREATED

    def _own_file(self, key: str, messages: int) -> tuple[Path, ExportStamp] | None:
        """An earlier export that can be replaced with nothing lost."""
        kept = []
        for file, stamp in sorted(self.files[key], key=lambda pair: -pair[1].messages):
            if stamp.messages > messages:
                kept.append(f"{file} has messages that the data no longer has")
            elif stamps.is_untouched(file, stamp, self._kind.head(stamp)):
                return file, stamp
            else:
                kept.append(f"{file} was edited or renamed after it was exported")
        for cause in kept:
            self._warnings.add(f"{cause}, so it is kept, and a new file is written.")
        return None

    def _new_file(self, wanted: Path) -> Path:
        folder = wanted.parent
        if folder != self.directory and os.path.lexists(folder) and not is_real_directory(folder):
            raise CursorkitError(f"{folder} is in the way of a project's folder. Move it aside.")
        disk.make_private_directories(folder)
        self.look_in(folder)
        return folder / self._names[folder].fresh(wanted.name, self._kind.suffix)
