"""Takes Cursor's files out of a zip or tar file, into private scratch space."""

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
from typing import IO, NamedTuple
from urllib.parse import unquote

from cursorkit.errors import CursorkitError, DataNotFoundError, UnreadableError, explain_os_error
from cursorkit.paths.location import Platform
from cursorkit.reporting import Progress, Warnings
from cursorkit.sources import archive, layout, manifest
from cursorkit.sources.hosts import HOST_FILES
from cursorkit.sources.layout import DATABASE_NAME
from cursorkit.system.copying import create_private, open_source, require_space
from cursorkit.system.files import is_real_directory, walk
from cursorkit.text.wording import count, some

_ZIP = {0: (b"PK\x03\x04", b"PK\x05\x06")}
_TAR = {0: (b"\x1f\x8b", b"BZh", b"\xfd7zXZ"), 257: (b"ustar",)}
_OTHER_PACKERS = {0: (b"7z\xbc\xaf", b"Rar!", b"\x28\xb5\x2f\xfd")}
_DISK_IMAGES = {
    0: (b"EVF", b"vhdxfile", b"conectix", b"KDMV", b"QFI\xfb"),
    32: (b"NXSB",),
    510: (b"\x55\xaa",),
    1080: (b"\x53\xef",),
}
_IMAGE_SUFFIXES = (".dd", ".raw", ".img", ".dmg", ".e01", ".vhd", ".vhdx", ".vmdk", ".aff4", ".iso")
_MOST_FILES = 1_000_000
_BLOCK_BYTES = 4096
_UNIX_TIMES, _NTFS_TIMES = 0x5455, 0x000A
_SECONDS_FROM_1601 = 11_644_473_600
# Velociraptor writes its uploads with percent escapes, even for the dot that begins a name.
_ESCAPED = re.compile(r"(?:^|/)(?:uploads/(?:auto|file|ntfs|ntfs_vss|mft)/|%2E)")


class _Member(NamedTuple):
    name: str
    size: int
    mode: int
    modified: float
    open: Callable[[], IO[bytes] | None]


def _begins(path: Path, signatures: Mapping[int, tuple[bytes, ...]]) -> bool:
    if not os.path.isfile(path):
        return False
    with open_source(path) as file:
        head = file.read(2048)
    is_marked = any(head.startswith(marks, offset) for offset, marks in signatures.items())
    return is_marked and not head.startswith(b"SQLite format 3")


def is_packed(path: Path) -> bool:
    """Raises `CursorkitError` for a container that other programs must open."""
    if _begins(path, _ZIP) or _begins(path, _TAR):
        return True
    if _begins(path, _OTHER_PACKERS):
        raise CursorkitError(
            f"{path} is packed in a format that cursorkit does not open. Unpack it, and give "
            "that folder."
        )
    is_named = path.suffix.lower() in _IMAGE_SUFFIXES and _begins(path, {0: (b"",)})
    if is_named or (".vscdb" not in path.name and _begins(path, _DISK_IMAGES)):
        raise CursorkitError(
            f"{path} is a disk image. Mount it read-only (with `mount -o ro,loop`, `hdiutil attach "
            "-readonly`, ewfmount or Arsenal Image Mounter), and give --data the mount point."
        )
    return False


def _universal_time(extra: bytes) -> float | None:
    """A zip file's own time field has no zone. Most packers add one of these beside it."""
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        data, extra = extra[4 : 4 + length], extra[4 + length :]
        if kind == _UNIX_TIMES and len(data) >= 5 and data[0] & 1:
            return int.from_bytes(data[1:5], "little")
        if kind == _NTFS_TIMES and len(data) >= 16:
            return int.from_bytes(data[8:16], "little") / 1e7 - _SECONDS_FROM_1601
    return None


def _zip_members(path: Path) -> Iterator[_Member]:
    import zipfile

    with open_source(path) as file, zipfile.ZipFile(file) as packed:
        for each in packed.infolist():
            modified, mode = 0.0, each.external_attr >> 16
            with suppress(ValueError, OverflowError, OSError):
                modified = _universal_time(each.extra) or datetime(*each.date_time).timestamp()
            if each.flag_bits & 1:
                raise CursorkitError(
                    f"{path} is encrypted. Unpack it with its password, and give that folder."
                )
            if not each.filename.endswith(("/", "\\")):
                mode |= 0 if stat.S_IFMT(mode) else stat.S_IFREG
                yield _Member(
                    each.filename, each.file_size, mode, modified, partial(packed.open, each)
                )


def _tar_members(path: Path) -> Iterator[_Member]:
    import tarfile

    with open_source(path) as file, tarfile.open(fileobj=file) as packed:
        while each := packed.next():
            packed.members.clear()  # type: ignore[attr-defined]  # it would keep them all
            if not each.isdir():
                mode = stat.S_IMODE(each.mode) | (stat.S_IFREG if each.isreg() else stat.S_IFLNK)
                yield _Member(
                    each.name, each.size, mode, each.mtime, partial(packed.extractfile, each)
                )


def _directory_members(path: Path) -> Iterator[_Member]:
    for file in (each for each in walk(path, Warnings()) if not is_real_directory(each)):
        status, name = file.lstat(), file.relative_to(path).as_posix()
        yield _Member(
            name, status.st_size, status.st_mode, status.st_mtime, partial(open_source, file)
        )


def _names(member: _Member) -> list[str]:
    names = [each for each in re.split(r"[/\\]", member.name) if each not in ("", ".")]
    if _ESCAPED.search("/".join(names)):
        plain = map(unquote, names)
        # A drive stays as it was escaped.
        return [new if _is_plain(new) else old for old, new in zip(names, plain, strict=True)]
    return [names[0].removesuffix(":"), *names[1:]] if names else []


def _is_plain(name: str) -> bool:
    return (
        name not in ("", ".", "..")
        and not re.search(r"[/\\:\0]", name)
        and PurePath(name).name == name
    )


def _cursors_files() -> re.Pattern[str]:
    """Other editors have the same files, so a data directory counts by its name or its place."""
    data, user = map(layout.as_regex, (layout.IN_DATA_DIRECTORY, layout.IN_USER_DIRECTORY))
    of_machine = (each for platform in Platform for each in layout.on_disk(platform))
    anywhere = layout.as_regex((*layout.IN_HOME, *layout.IN_PROJECT, *of_machine, *HOST_FILES))
    ours = layout.as_regex((archive.MARKER, manifest.MANIFEST, manifest.UNFINISHED))
    return re.compile(
        rf"(?:.*/)?(?:{anywhere}|{ours}|Cursor[^/]*/{data})"
        rf"|(?:[^/]+/)?(?:{data}|{user}|{re.escape(DATABASE_NAME)}[^/]*)",
        re.IGNORECASE | re.DOTALL,
    )


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    import lzma
    import tarfile
    import zipfile
    import zlib

    try:
        yield
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        OSError,
        NotImplementedError,
        UnicodeError,
    ) as error:
        if isinstance(error, OSError) and error.errno:
            raise CursorkitError(f"Can't unpack {path}. {explain_os_error(error)}") from error
        cause = str(error).partition("\n")[0].rstrip(":")
        raise UnreadableError(
            f"{path} can't be unpacked ({cause}). It may be cut off or damaged, or no zip or tar "
            "file. "
            "Copy it again, or "
            "unpack it with another program and give that folder."
        ) from error


def unpack(path: Path, target: Path, warnings: Warnings, progress: Progress) -> None:
    """`path` may also be a directory whose names are escaped. `target` must not exist."""
    members = (
        _directory_members
        if path.is_dir()
        else _zip_members
        if _begins(path, _ZIP)
        else _tar_members
    )
    target.mkdir()
    with _explaining(path):
        is_wanted, total = _survey(path, members, target)
        done, left_out = 0, []
        for member in members(path):
            names = _names(member)
            if is_wanted("/".join(names)):
                if not _take(member, names, target):
                    left_out.append(member.name)
                progress("Unpacking", done := done + member.size, total)
    if left_out:
        warnings.add(
            f"Left out {count(len(left_out), 'member')} of {path}, as a link, a repeat or a name "
            f"that leads elsewhere: {some(left_out)}."
        )


def _survey(
    path: Path, members: Callable[[Path], Iterator[_Member]], target: Path
) -> tuple[Callable[[str], bool], int]:
    """Which members to take, and their size. A refusal comes as soon as they can't fit."""
    pattern, free = _cursors_files(), shutil.disk_usage(target).free
    roots: tuple[str, ...] = ()

    def is_wanted(name: str) -> bool:
        return "__MACOSX/" not in name and (name.startswith(roots) or bool(pattern.fullmatch(name)))

    while True:  # a second time if it holds a snapshot or an archive, which is taken whole
        files = total = 0
        found = set()
        for member in members(path):
            if is_wanted(name := "/".join(_names(member))):
                files, total = files + 1, total + member.size
                directory, slash, last = name.rpartition("/")
                found |= (
                    {directory + slash} if last in (archive.MARKER, manifest.MANIFEST) else set()
                )
                if (needed := total + files * _BLOCK_BYTES) > free - 2**20:
                    advice = "Free some space, or set CURSORKIT_TMPDIR to another disk."
                    require_space(target.parent.parent, needed, f"unpacking {path}", advice)
                if files > _MOST_FILES:
                    raise CursorkitError(
                        f"{path} has over {_MOST_FILES:,} of Cursor's files. Unpack it, and give "
                        "that folder."
                    )
        if not files:
            raise DataNotFoundError(
                f"{path} holds none of Cursor's files. Pack the home directory, or Cursor's data "
                "directory, whole."
            )
        if found <= {*roots}:
            return is_wanted, total
        roots = tuple(found)


def _take(member: _Member, names: list[str], target: Path) -> bool:
    """No link is ever made, so no name that is plain can lead outside `target`."""
    checked = names if os.name == "nt" else [name.replace(":", "") for name in names]
    if not (stat.S_ISREG(member.mode) and all(map(_is_plain, checked))):
        return False
    file = target.joinpath(*names)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(mode=0o600, exist_ok=False)
    except (FileExistsError, NotADirectoryError):
        return False
    if reading := member.open():
        with reading, create_private(file) as writing:
            shutil.copyfileobj(reading, writing, 1 << 20)
    with suppress(OSError, OverflowError):
        os.utime(file, (member.modified, member.modified))
    return True
