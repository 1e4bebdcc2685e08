"""Extracts Cursor's files from a zip or tar file into private scratch space."""

import errno
import os
import re
import shutil
import stat
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path, PurePath
from typing import IO, TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from cursorkit.errors import CursorkitError, DataNotFoundError, UnreadableError, explain_os_error
from cursorkit.paths.location import Platform
from cursorkit.reporting import Progress, Topic, Warnings
from cursorkit.sources import archive, layout, manifest
from cursorkit.sources.hosts import HOST_FILES
from cursorkit.sources.layout import DATABASE_NAME
from cursorkit.system.copying import create_private, open_source, require_space
from cursorkit.system.files import is_real_directory, walk
from cursorkit.text.jsontext import decode_file
from cursorkit.text.wording import count, first_few

if TYPE_CHECKING:  # few runs need these, and they take long to import
    from tarfile import TarFile
    from zipfile import ZipInfo

# Each table maps an offset in a file to the magic bytes that may stand at that offset.
_ZIP_SIGNATURES = {0: (b"PK\x03\x04", b"PK\x05\x06")}
_TAR_SIGNATURES = {0: (b"\x1f\x8b", b"BZh", b"\xfd7zXZ"), 257: (b"ustar",)}
_UNSUPPORTED_SIGNATURES = {0: (b"7z\xbc\xaf", b"Rar!", b"\x28\xb5\x2f\xfd")}
_DISK_IMAGE_SIGNATURES = {
    0: (b"EVF", b"vhdxfile", b"conectix", b"KDMV", b"QFI\xfb"),
    32: (b"NXSB",),
    510: (b"\x55\xaa",),
    1080: (b"\x53\xef",),
}
_IMAGE_SUFFIXES = (".dd", ".raw", ".img", ".dmg", ".e01", ".vhd", ".vhdx", ".vmdk", ".aff4", ".iso")
_MAX_FILES = 1_000_000
_BLOCK_BYTES = 4096
_TAR_BLOCK_BYTES = 512
_UTF8_FLAG = 0x800
_BAD_NAME_ERRORS = (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)
# A hook's script may lie anywhere, so every file is taken whose name one of these files has in it.
_SCRIPT_SUFFIX = "|".join(layout.SCRIPT_SUFFIXES)
_MAY_RUN_SCRIPTS = re.compile(
    rf"(?:hooks|settings.*|worktrees|environment|plugin)\.json|.*\.(?:{_SCRIPT_SUFFIX})"
)
_FILE_NAME = re.compile(rf"[/\\]([\w.-]+)(?![\w./-])|(?<![\w.-])([\w.-]+\.(?:{_SCRIPT_SUFFIX}))\b")
_MAX_HOOKS_BYTES = 2_000_000
# The ids of the extra fields in which a zip entry can hold its times in UTC.
_UNIX_TIMES = 0x5455
_NTFS_TIMES = 0x000A
_SECONDS_FROM_1601 = 11_644_473_600
# Velociraptor, a collection tool, percent-escapes its uploads, even the dot that begins a name.
_PERCENT_ESCAPED_PATH = re.compile(r"(?:^|/)(?:uploads/(?:auto|file|ntfs|ntfs_vss|mft)/|%2E)")


Damage = dict[str, None]
"""What is wrong with a packed file, each cause once and in the order found."""


class _Member(NamedTuple):
    """Describes one file in a zip file, a tar file or a directory."""

    name: str
    size: int
    mode: int
    modified: float
    open: Callable[[], IO[bytes] | None]


def _has_signature(path: Path, signatures: Mapping[int, tuple[bytes, ...]]) -> bool:
    """Returns True if a file has one of these magic byte strings and is no SQLite database."""
    if not os.path.isfile(path):
        return False
    with open_source(path) as file:
        head = file.read(2048)
    is_match = any(
        head.startswith(alternatives, offset) for offset, alternatives in signatures.items()
    )
    return is_match and not head.startswith(b"SQLite format 3")


def is_packed(path: Path) -> bool:
    """Returns True if a path is a zip or tar file.

    Raises `CursorkitError` for a disk image or another container that other programs must open.
    """
    if _has_signature(path, _ZIP_SIGNATURES) or _has_signature(path, _TAR_SIGNATURES):
        return True
    if _has_signature(path, _UNSUPPORTED_SIGNATURES):
        raise CursorkitError(
            f"{path} is packed in a format that cursorkit does not open. Unpack it, and give "
            "that folder."
        )
    # The empty signature matches every file but a SQLite database.
    is_named_like_image = path.suffix.lower() in _IMAGE_SUFFIXES and _has_signature(
        path, {0: (b"",)}
    )
    if is_named_like_image or (
        ".vscdb" not in path.name and _has_signature(path, _DISK_IMAGE_SIGNATURES)
    ):
        raise CursorkitError(
            f"{path} is a disk image. Mount it read-only (with `mount -o ro,loop`, `hdiutil attach "
            "-readonly`, ewfmount or Arsenal Image Mounter), and give --data the mount point."
        )
    return False


def _utc_modified_time(extra: bytes) -> float | None:
    """Returns the modification time in a zip entry's extra fields, in seconds since 1970.

    The entry's own time field has no time zone, so most zip programs add such a field.
    """
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        data = extra[4 : 4 + length]
        extra = extra[4 + length :]
        if kind == _UNIX_TIMES and len(data) >= 5 and data[0] & 1:
            return int.from_bytes(data[1:5], "little")
        if kind == _NTFS_TIMES and len(data) >= 16:
            return int.from_bytes(data[8:16], "little") / 1e7 - _SECONDS_FROM_1601
    return None


def _zip_name(entry: "ZipInfo") -> str:
    """Returns a zip member's name. macOS and Linux store it in UTF-8 without saying so."""
    if not entry.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


def _zip_members(path: Path, damage: Damage) -> Iterator[_Member]:
    """Yields the files in a zip file. Raises `CursorkitError` at an encrypted one."""
    import zipfile

    with open_source(path) as file, zipfile.ZipFile(file) as packed:
        for entry in packed.infolist():
            modified = 0.0
            with suppress(ValueError, OverflowError, OSError):
                modified = _utc_modified_time(entry.extra) or datetime(*entry.date_time).timestamp()
            is_encrypted = entry.flag_bits & 1
            if is_encrypted:
                raise CursorkitError(
                    f"{path} is encrypted. Unpack it with its password, and give that folder."
                )
            if entry.filename.endswith(("/", "\\")):
                continue
            name = _zip_name(entry)
            try:
                # Each name is stored twice. With one damaged, a file would pass for another's.
                with suppress(NotImplementedError):
                    packed.open(entry).close()
            except (zipfile.BadZipFile, UnicodeError):
                damage[f"the header of {name} is damaged"] = None
                continue
            mode = entry.external_attr >> 16
            if not stat.S_IFMT(mode):  # an entry that states no file type is a regular file
                mode |= stat.S_IFREG
            yield _Member(name, entry.file_size, mode, modified, partial(packed.open, entry))


def _tar_members(path: Path, damage: Damage) -> Iterator[_Member]:
    """Yields the files in a tar file. Any that is not a regular file is marked as a symlink.

    `tarfile` takes a damaged header or a cut for the end, so the end is checked here.
    """
    import tarfile

    with open_source(path) as file, tarfile.open(fileobj=file) as packed:
        try:
            yield from _tar_members_up_to_a_gap(packed)
            if fault := _fault_of_tar_end(packed):
                damage[fault] = None
                packed.ignore_zeros = True  # this also skips what is no header
                yield from _tar_members_up_to_a_gap(packed)
        except _damage_errors() as error:
            damage[_cause_of_damage(error)] = None


def _tar_members_up_to_a_gap(packed: "TarFile") -> Iterator[_Member]:
    """Yields a tar file's next members, until a block is no header."""
    while entry := packed.next():
        # tarfile would otherwise keep every entry in memory.
        packed.members.clear()  # type: ignore[attr-defined]
        if not entry.isdir():
            file_type = stat.S_IFREG if entry.isreg() else stat.S_IFLNK
            mode = stat.S_IMODE(entry.mode) | file_type
            yield _Member(
                entry.name, entry.size, mode, entry.mtime, partial(packed.extractfile, entry)
            )


def _fault_of_tar_end(packed: "TarFile") -> str | None:
    """Says what is wrong if more or less than blank blocks follows a tar file's last member.

    Reading to the end also has a compressed file's checksum checked.
    """
    stream = packed.fileobj
    assert stream is not None
    past_first_block = packed.offset + _TAR_BLOCK_BYTES
    if stream.tell() < past_first_block:
        return "it is cut off"
    # The block that was no header has been read. To go back to it, a stream starts over.
    has_more = False
    while not has_more and (chunk := stream.read(1 << 20)):
        has_more = bool(chunk.strip(b"\0"))
    if not has_more and stream.tell() > past_first_block:
        return None
    if not has_more:
        return "it is cut off"
    return f"the header at byte {packed.offset:,} is damaged"


def _damage_errors() -> tuple[type[Exception], ...]:
    """Returns the errors that reading a damaged zip or tar file can raise."""
    import lzma
    import tarfile
    import zipfile
    import zlib

    return (
        *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
        *(EOFError, OSError, NotImplementedError, UnicodeError),
    )


def _cause_of_damage(error: Exception) -> str:
    """Returns what one of the `_damage_errors` says. An error of the system is raised again."""
    if isinstance(error, OSError) and error.errno:
        raise error
    return str(error).partition("\n")[0].rstrip(":") or "it is cut off"


def _directory_members(path: Path, damage: Damage) -> Iterator[_Member]:
    """Yields the files under a directory, as if they were the members of a packed file."""
    for file in walk(path, Warnings()):
        if is_real_directory(file):
            continue
        status = file.lstat()
        name = file.relative_to(path).as_posix()
        yield _Member(
            name, status.st_size, status.st_mode, status.st_mtime, partial(open_source, file)
        )


def _path_segments(member: _Member) -> list[str]:
    """Splits a member's path into names, undoing percent escapes and dropping a drive's colon."""
    segments = [name for name in re.split(r"[/\\]", member.name) if name not in ("", ".")]
    if not segments:
        return []
    if _PERCENT_ESCAPED_PATH.search("/".join(segments)):
        # A name that would be unsafe once decoded, such as a drive's, stays escaped.
        return [
            decoded if _is_safe_segment(decoded) else escaped
            for escaped, decoded in zip(segments, map(unquote, segments), strict=True)
        ]
    return [segments[0].removesuffix(":"), *segments[1:]]


def _is_safe_segment(name: str) -> bool:
    """Returns True if a name is one ordinary path segment, which can't lead out of a directory."""
    return (
        name not in ("", ".", "..")
        and not re.search(r"[/\\:\0]", name)
        and PurePath(name).name == name
    )


def _cursor_files_pattern() -> re.Pattern[str]:
    """Builds the regex that matches the paths of the members worth extracting.

    Other editors have the same files as Cursor, so a data directory counts only if its name begins
    with `Cursor` or it lies at the top of the packed file.
    """
    in_data = layout.as_regex(layout.IN_DATA_DIRECTORY)
    in_user = layout.as_regex(layout.IN_USER_DIRECTORY)
    machine_wide = (pattern for platform in Platform for pattern in layout.on_disk(platform))
    anywhere = layout.as_regex((*layout.IN_HOME, *layout.IN_PROJECT, *machine_wide, *HOST_FILES))
    markers = layout.as_regex(
        (archive.MARKER, manifest.MANIFEST, manifest.UNFINISHED, manifest.SET_INDEX)
    )
    return re.compile(
        rf"(?:.*/)?(?:{anywhere}|{markers}|Cursor[^/]*/{in_data})"
        rf"|(?:[^/]+/)?(?:{in_data}|{in_user}|{re.escape(DATABASE_NAME)}[^/]*)",
        re.IGNORECASE | re.DOTALL,
    )


@contextmanager
def _explaining_unpack_errors(path: Path) -> Iterator[None]:
    """Turns the errors of reading or extracting a packed file into errors that give advice."""
    try:
        yield
    except _damage_errors() as error:
        if isinstance(error, OSError) and error.errno:
            raise CursorkitError(f"Can't unpack {path}. {explain_os_error(error)}") from error
        cause = _cause_of_damage(error)
        raise UnreadableError(
            f"{path} can't be unpacked ({cause}). It may be cut off or damaged, or no zip or tar "
            "file. Copy it again, or unpack it with another program and give that folder."
        ) from error


def unpack(path: Path, target: Path, warnings: Warnings, progress: Progress) -> None:
    """Extracts Cursor's files from a zip or tar file into `target`, which must not exist.

    `path` may also be a directory whose names are percent-escaped. It is copied with the names
    decoded.
    """
    damage: Damage = {}
    if path.is_dir():
        list_members = partial(_directory_members, path, damage)
    elif _has_signature(path, _ZIP_SIGNATURES):
        list_members = partial(_zip_members, path, damage)
    else:
        list_members = partial(_tar_members, path, damage)
    target.mkdir()
    left_out, unnameable = [], []
    with _explaining_unpack_errors(path):
        try:
            is_wanted, total_bytes = _select_members(path, list_members, target)
        except DataNotFoundError:
            if damage:
                raise EOFError(first_few(damage)) from None
            raise
        done_bytes = 0
        for member in list_members():
            segments = _path_segments(member)
            if not is_wanted("/".join(segments)):
                continue
            try:
                if not _take(member, segments, target):
                    left_out.append(member.name)
            except _damage_errors() as error:
                if isinstance(error, OSError) and error.errno in _BAD_NAME_ERRORS:
                    unnameable.append(member.name)
                else:
                    damage[f"{member.name}: {_cause_of_damage(error)}"] = None
                    target.joinpath(*segments).unlink(missing_ok=True)
            done_bytes += member.size
            progress("Unpacking", done_bytes, total_bytes)
    if damage:
        warnings.add_unsound(
            f"{path} is DAMAGED ({first_few(damage)}). What follows is only what could be read of "
            "it, which may be wrong too. Copy it again."
        )
    if unnameable:
        warnings.add_unreadable(
            path,
            f"Left out {count(len(unnameable), 'member')} of {path}, whose name is too long or not "
            f"allowed on this system: {first_few(unnameable)}.",
        )
    if left_out:
        warnings.add(
            f"Left out {count(len(left_out), 'member')} of {path}, as a link, a repeat or a name "
            f"that leads elsewhere: {first_few(left_out)}.",
            Topic.NOT_SEARCHED,
        )


def _select_members(
    path: Path, list_members: Callable[[], Iterator[_Member]], target: Path
) -> tuple[Callable[[str], bool], int]:
    """Decides which members to extract, and returns a test for their paths and their total size.

    Raises `CursorkitError` as soon as they are too many or can't fit on the disk, or if there are
    none.
    """
    pattern = _cursor_files_pattern()
    free_bytes = shutil.disk_usage(target).free
    whole_directories: tuple[str, ...] = ()
    named_by_hooks: set[str] = set()

    def is_wanted(name: str) -> bool:
        if "__MACOSX/" in name:
            return False
        if name.startswith(whole_directories) or pattern.fullmatch(name):
            return True
        return name.rpartition("/")[2] in named_by_hooks

    # A snapshot or an archive is extracted whole, so finding one calls for a second pass.
    while True:
        file_count = 0
        total_bytes = 0
        marked_directories = set()
        for member in list_members():
            name = "/".join(_path_segments(member))
            if not is_wanted(name):
                continue
            file_count += 1
            total_bytes += member.size
            directory, slash, file_name = name.rpartition("/")
            if file_name in (archive.MARKER, manifest.MANIFEST, manifest.SET_INDEX):
                marked_directories.add(directory + slash)
            if _MAY_RUN_SCRIPTS.fullmatch(file_name):
                named_by_hooks |= _file_names_in(member)
            needed_bytes = total_bytes + file_count * _BLOCK_BYTES
            if needed_bytes > free_bytes - 2**20:
                advice = "Free some space, or set CURSORKIT_TMPDIR to another disk."
                require_space(target.parent.parent, needed_bytes, f"unpacking {path}", advice)
            if file_count > _MAX_FILES:
                raise CursorkitError(
                    f"{path} has over {_MAX_FILES:,} of Cursor's files. Unpack it, and give "
                    "that folder."
                )
        if not file_count:
            raise DataNotFoundError(
                f"{path} holds none of Cursor's files. Pack the home directory, or Cursor's data "
                "directory, whole."
            )
        if marked_directories.issubset(whole_directories):
            return is_wanted, total_bytes
        whole_directories = tuple(marked_directories)


def _file_names_in(member: _Member) -> set[str]:
    """Returns the words in a small member that end a path, so that those files are taken too."""
    if member.size > _MAX_HOOKS_BYTES or not stat.S_ISREG(member.mode):
        return set()
    with suppress(*_damage_errors()):  # extracting it says so
        if source := member.open():
            with source:
                text = decode_file(source.read())
            return {"".join(groups) for groups in _FILE_NAME.findall(text)}
    return set()


def _take(member: _Member, segments: list[str], target: Path) -> bool:
    """Extracts one member into `target`. Returns False for a link, a repeat or an unsafe name.

    No link is ever created, so a path of safe segments can't lead outside `target`.
    """
    # A colon in a name is unsafe only on Windows.
    checked = segments if os.name == "nt" else [name.replace(":", "") for name in segments]
    if not (stat.S_ISREG(member.mode) and all(map(_is_safe_segment, checked))):
        return False
    file = target.joinpath(*segments)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(mode=0o600, exist_ok=False)
    except (FileExistsError, NotADirectoryError):
        return False
    if source := member.open():
        with source, create_private(file) as destination:
            shutil.copyfileobj(source, destination, 1 << 20)
    with suppress(OSError, OverflowError):
        os.utime(file, (member.modified, member.modified))
    return True
