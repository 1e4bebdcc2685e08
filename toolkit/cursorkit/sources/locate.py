"""Finds Cursor's directories from whatever `--data` names."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from cursorkit.errors import (
    CursorkitError,
    DataNotFoundError,
    UnreadableError,
    UsageError,
    explain_os_error,
)
from cursorkit.paths.location import Platform
from cursorkit.reporting import Warnings
from cursorkit.sources import archive, hosts, manifest
from cursorkit.sources.layout import (
    APPLICATION_DATA,
    APPLICATION_NAMES,
    DATABASE_NAME,
    WORKSPACE_FILE_NAME,
    DataKind,
    Layout,
)
from cursorkit.system import host
from cursorkit.system.files import absolute_path, may_exist, native_path, real_path, walk


def locate(data: str | os.PathLike[str] | None = None) -> Layout:
    """Resolve a home, a data directory, its `User` folder, one database or a snapshot."""
    if data == "":  # as from an unset shell variable; it must not mean the current directory
        raise UsageError("The path to Cursor's data is empty. Give a path, or leave --data out.")
    try:
        layout = _own_layout() if data is None else _given_layout(absolute_path(data))
        if layout.kind is DataKind.PROFILE and layout.global_database:
            # A symlink may lead from an ordinary home into a snapshot.
            snapshot = manifest.enclosing_snapshot(layout.global_database)
            if root := archive.enclosing_archive(layout.global_database):
                return _archive_layout(root)
            return _snapshot_layout(snapshot, snapshot) if snapshot else layout
        return layout
    except OSError as error:
        raise UnreadableError(explain_os_error(error, data)) from error


def locate_in_home(home: Path) -> Layout:
    """For a home that `locate` finds nothing in: its folders may be in another letter case, as
    after a copy from Windows, or it may hold the agent's configuration alone."""
    for platform, parent in APPLICATION_DATA.items():
        for name in APPLICATION_NAMES if platform is not Platform.LINUX else ():
            pattern = re.sub(
                "[A-Za-z]", lambda m: f"[{m[0].lower()}{m[0].upper()}]", f"{parent / name}"
            )
            for found in glob.glob(pattern, root_dir=home):
                if _holds_data(home / found / "User"):
                    return _profile(home, [home / found], home)
    if not glob.glob(".cursor/*.json", root_dir=home):
        raise DataNotFoundError(f"{home} holds no Cursor data.")
    return _profile(home, [], home, user_directory=home / ".cursor" / "User")


def default_data_directories(environment: Mapping[str, str], home: Path) -> list[Path]:
    """Where a Cursor started with this environment keeps its data, best first."""

    def variable(name: str) -> Path | None:
        return native_path(value) if (value := environment.get(name, "").strip()) else None

    system = host.platform()
    override = {Platform.WINDOWS: "APPDATA", Platform.LINUX: "XDG_CONFIG_HOME"}.get(system, "")
    parents = [variable("VSCODE_APPDATA"), variable(override), home / APPLICATION_DATA[system]]
    portable = variable("VSCODE_PORTABLE")
    found = [portable / "user-data"] if portable else []
    found += [parent / name for parent in parents if parent for name in APPLICATION_NAMES]
    return list(dict.fromkeys(found))


def _holds_data(user_directory: Path) -> bool:
    return any(may_exist(user_directory / name) for name in ("globalStorage", "workspaceStorage"))


def _own_layout(chosen: Path | None = None) -> Layout:
    home = native_path(Path.home())
    xdg = host.variable("XDG_CONFIG_HOME")
    candidates = default_data_directories(os.environ, home)
    layout = _profile(
        home,
        [chosen] if chosen else candidates,
        home,
        config_roots=[host.variable("CURSOR_CONFIG_DIR"), xdg and xdg / "cursor"],
        project_roots=[host.variable("CURSOR_DATA_DIR")],
    )
    return replace(layout, is_own=True, platform=host.platform(), root=layout.data_directory)


def _given_layout(path: Path) -> Layout:
    if not may_exist(path):
        raise DataNotFoundError(
            f"{path} does not exist. Give a home directory, Cursor's data directory, its "
            "User folder, a .vscdb file or a snapshot."
        )
    if snapshot := manifest.enclosing_snapshot(path):
        return _snapshot_layout(snapshot, path)
    if root := archive.enclosing_archive(path):
        return _archive_layout(root)
    if not path.is_dir():
        return _single_file(path)
    os.listdir(path)  # so that "no permission" is not reported as "no data"
    for user_directory in filter(_holds_data, (path / "User", path)):
        if own_directory := _own_directory(user_directory):
            return _own_layout(own_directory)
        # Only the `User` folder of a data directory has `code.lock` and the rest beside it.
        for spelling in (user_directory, real_path(user_directory)):
            if spelling.name.lower() == "user" and _holds_data(spelling.with_name("User")):
                root = path if spelling is user_directory else spelling
                home = _home_above(spelling.parent)
                dots = _dot_directories_in(spelling.parent)
                return _profile(
                    root, [spelling.parent], home, config_roots=dots, project_roots=dots
                )
        dots = _dot_directories_in(path)
        return _profile(path, [], None, user_directory=path, config_roots=dots, project_roots=dots)
    if may_exist(path / DATABASE_NAME):
        return _single_file(path / DATABASE_NAME)
    parents = [path / parent for parent in APPLICATION_DATA.values()]
    candidates = [parent / name for name in APPLICATION_NAMES for parent in parents]
    if _dot_directories_in(path):
        beside = (path / name for name in APPLICATION_NAMES)
        candidates += [directory for directory in beside if _holds_data(directory / "User")]
    if _same(path, Path.home()):
        own = default_data_directories(os.environ, path)
        if any(_holds_data(directory / "User") for directory in own):
            return _own_layout()
    layout = _profile(path, candidates, path)
    own_directory = _own_directory(layout.data_directory / "User")
    return _own_layout(own_directory) if own_directory else layout


def _dot_directories_in(backup: Path) -> list[Path]:
    """Returns the `.cursor` folder that someone has saved beside the editor's data, if any."""
    dot = backup / ".cursor"
    return [dot] if os.path.isdir(dot) and not _same(dot, Path.home() / ".cursor") else []


def _same(first: Path, second: Path) -> bool:
    return real_path(first) == real_path(second)


def _own_directory(user_directory: Path) -> Path | None:
    """This user's data directory, if that is its `User` folder, through whatever symlinks."""
    own = default_data_directories(os.environ, Path.home())
    return next((each for each in own if _same(user_directory, each / "User")), None)


def _platform_of(data_directory: Path) -> Platform | None:
    for platform, parent in APPLICATION_DATA.items():
        spelled = platform.fold(data_directory.as_posix())
        endings = (platform.fold(f"/{parent.as_posix()}/{name}") for name in APPLICATION_NAMES)
        if spelled.endswith(tuple(endings)):
            return platform
    return None


def _home_above(data_directory: Path) -> Path | None:
    platform = _platform_of(data_directory)
    if platform is None:
        return None
    home = data_directory.parents[len(APPLICATION_DATA[platform].parts)]
    return None if _same(home, Path.home()) else home


def _single_file(path: Path) -> Layout:
    in_workspace = may_exist(path.with_name(WORKSPACE_FILE_NAME))
    in_workspace |= path.parent.parent.name == "workspaceStorage"
    platforms = (_platform_of(parent) for parent in path.parents)
    return Layout(
        DataKind.FILE,
        root=path,
        global_database=None if in_workspace else path,
        platform=next(filter(None, platforms), None),
        searched=(path,),
        lone_database=path,
    )


def _snapshot_layout(root: Path, path: Path) -> Layout:
    """`path` is the snapshot or lies in it. A database, or its directory, is read on its own."""
    described = manifest.read_manifest(root)
    user_directory, home = root / manifest.USER_DIRECTORY, root / manifest.HOME
    database = user_directory / "globalStorage" / DATABASE_NAME
    layout = Layout(
        DataKind.SNAPSHOT,
        root=root,
        global_database=database,
        user_directory=user_directory,
        platform=described.platform,
        home=home if may_exist(home) else None,
        config_roots=tuple(root / place for place in described.config_roots),
        project_roots=tuple(root / place for place in described.project_roots),
        searched=(root,),
        project_stores={owner: root / file for owner, file in described.project_stores.items()},
        host=described.subject_host,
        user=described.subject_user,
        taken_on=described.host,
        left_out=tuple(skipped.source for skipped in described.skipped if skipped.is_loss),
    )
    manifest.refuse_links(root)
    file = path / DATABASE_NAME if path.is_dir() else path
    if not may_exist(file) or path.name == manifest.MANIFEST:
        return layout
    return replace(
        _single_file(file),
        kind=layout.kind,
        root=root,
        platform=layout.platform,
        host=layout.host,
        user=layout.user,
        taken_on=layout.taken_on,
    )


def _archive_layout(root: Path) -> Layout:
    layout = archive.archive_layout(root, archive.read_description(root))
    archive.require_database(root)
    if link := next(filter(os.path.islink, walk(root, Warnings())), None):
        raise CursorkitError(
            f"{link} is a symlink, so the archive was altered. `cursorkit verify` lists what "
            "changed. Remove the link, or restore the archive from another copy."
        )
    return layout


def _distinct(paths: Iterable[Path | None]) -> tuple[Path, ...]:
    """Without repeats: on macOS and Windows two spellings may be one directory."""
    found: dict[object, Path] = {}
    for path in filter(None, paths):
        status = path.stat() if os.path.isdir(path) else None
        found.setdefault((status.st_dev, status.st_ino) if status and status.st_ino else path, path)
    return tuple(found.values())


def _profile(
    root: Path,
    candidates: list[Path],
    home: Path | None,
    *,
    user_directory: Path | None = None,
    config_roots: Iterable[Path | None] = (),
    project_roots: Iterable[Path | None] = (),
) -> Layout:
    dot = home and home / ".cursor"
    configs = _distinct([*config_roots, dot, home and home / ".config" / "cursor"])
    projects = _distinct([*project_roots, dot])
    dot_places = [config / name for config in configs for name in ("chats", "acp-sessions")]
    dot_places += [project / "projects" for project in projects]
    found = _distinct(path for path in candidates if _holds_data(path / "User"))
    if not user_directory and not found and not any(map(may_exist, dot_places)):
        places = "".join(f"\n  {path}" for path in [*candidates, *dot_places])
        raise DataNotFoundError(
            f"No Cursor data was found. Looked in:{places}\nGive --data a home directory, "
            "Cursor's data directory, its User folder, a .vscdb file, a snapshot, or a tree of "
            "homes."
        )
    user_directory = user_directory or (found or candidates)[0] / "User"
    return Layout(
        DataKind.PROFILE,
        root=root,
        global_database=user_directory / "globalStorage" / DATABASE_NAME,
        user_directory=user_directory,
        platform=_platform_of(user_directory.parent),
        home=home,
        config_roots=configs,
        project_roots=projects,
        searched=(*(candidates or [root]), *dot_places),
        other_installations=found[1:],
        user=hosts.user_of(home) if home else None,
    )
