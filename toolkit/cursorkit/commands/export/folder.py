"""Puts finished files into an export's folder, and replaces only untouched earlier exports."""

import os
from collections import defaultdict
from enum import StrEnum
from pathlib import Path

from cursorkit.commands.export.names import UniqueNames
from cursorkit.commands.export.stamps import (
    MASK_MARKER,
    Draft,
    ExportStamp,
    FileKind,
    file_checksum,
    is_untouched,
    read_stamp,
)
from cursorkit.errors import CursorkitError
from cursorkit.reporting import Warnings
from cursorkit.system import disk
from cursorkit.system.files import is_real_directory, list_directory

_SUFFIXES = (".md", ".html", ".json")


class ExportOutcome(StrEnum):
    """Says what an export did with a chat's file."""

    CREATED = "created"
    UPDATED = "updated"
    UNCHANGED = "unchanged"


class ExportFolder:
    """Tracks the stamped files in an export's directory, and writes or replaces them safely."""

    def __init__(
        self, directory: Path, kind: FileKind, warnings: Warnings, *, is_redacted: bool
    ) -> None:
        """Scans `directory` for the files of earlier exports.

        In a redacted export, a replaced file does not keep its earlier name, which may spell a
        secret.
        """
        self._is_redacted = is_redacted
        self.directory = directory
        self._kind = kind
        self._warnings = warnings
        self.files: dict[str, list[tuple[Path, ExportStamp]]] = defaultdict(list)
        """The stamped files found or written so far, by the chat key in their stamp."""
        self.of_other_formats: list[tuple[Path, ExportStamp]] = []
        self._names: dict[Path, UniqueNames] = {}
        self.scan(directory)

    def scan(self, folder: Path) -> None:
        """Records the names and stamped files in a folder, once. A linked subfolder is skipped."""
        if folder in self._names or not (folder == self.directory or is_real_directory(folder)):
            return
        existing = list_directory(folder)
        self._names[folder] = UniqueNames(file.name for file in existing)
        for file in existing:
            stamp = read_stamp(file) if file.suffix in _SUFFIXES else None
            if stamp and stamp.is_redacted and not self._is_redacted:
                raise self._holds_redacted_error(file)
            if stamp and file.suffix == self._kind.suffix:
                self.files[stamp.chat].append((file, stamp))
            elif stamp:
                self.of_other_formats.append((file, stamp))

    def _holds_redacted_error(self, file: Path) -> CursorkitError:
        """Builds the error that keeps a plain export out of a folder that is meant for others."""
        return CursorkitError(
            f"{self.directory} holds a redacted export ({file.name}), and a plain one would put "
            "the secrets back. Add --redact, or name another folder."
        )

    def place(self, key: str, new_name: Path, draft: Draft) -> tuple[Path, ExportOutcome]:
        """Stamps a draft, and puts it over an untouched earlier export of `key`, or in a new file.

        `new_name` is the path for a new file, without a suffix.
        """
        old_stamp: ExportStamp | None = None
        if replaceable := self._replaceable_file(key, draft.messages):
            target, old_stamp = replaceable
            # An older stamp does not say whether its file was redacted.
            may_be_redacted = old_stamp.is_redacted is None and not self._is_redacted
            if may_be_redacted and target.read_bytes().count(MASK_MARKER) > draft.markers:
                raise self._holds_redacted_error(target)
        else:
            target = self._new_path(new_name)
        renamed_from = None
        if self._is_redacted and old_stamp and not target.name.startswith(new_name.name):
            self.files[key].remove((target, old_stamp))
            renamed_from = target
            target = self._new_path(new_name)
            old_stamp = None
        checksum = file_checksum(target.name, draft.digest)
        stamp = ExportStamp(key, draft.messages, checksum, is_redacted=self._is_redacted)
        if stamp == old_stamp:
            draft.file.unlink()
            return target, ExportOutcome.UNCHANGED
        self._kind.fill_in(draft.file, stamp)
        if old_stamp is None:
            # Fails if something took the name meanwhile, where a rename would replace it.
            target.touch(mode=0o600, exist_ok=False)
            self.files[key].append((target, stamp))
        disk.rename(draft.file, target, replacing=True)
        if renamed_from:
            renamed_from.unlink()
        is_new = not (old_stamp or renamed_from)
        return target, ExportOutcome.CREATED if is_new else ExportOutcome.UPDATED

    def _replaceable_file(self, key: str, messages: int) -> tuple[Path, ExportStamp] | None:
        """Returns an earlier export of `key` that can be replaced with nothing lost.

        If there is none, it warns of each earlier file that has to be kept.
        """
        reasons_to_keep = []
        for file, stamp in sorted(
            self.files[key], key=lambda file_and_stamp: -file_and_stamp[1].messages
        ):
            if stamp.messages > messages:
                reasons_to_keep.append(f"{file} has messages that the data no longer has")
            elif is_untouched(file, stamp, self._kind.head(stamp)):
                return file, stamp
            else:
                reasons_to_keep.append(f"{file} was edited or renamed after it was exported")
        for reason in reasons_to_keep:
            self._warnings.add(f"{reason}, so it is kept, and a new file is written.")
        return None

    def _new_path(self, wanted: Path) -> Path:
        """Creates the folder of `wanted`, and returns an unused path in it, with the suffix."""
        folder = wanted.parent
        if folder != self.directory and os.path.lexists(folder) and not is_real_directory(folder):
            raise CursorkitError(f"{folder} is in the way of a project's folder. Move it aside.")
        disk.make_private_directories(folder)
        self.scan(folder)
        return folder / self._names[folder].claim(wanted.name, self._kind.suffix)
