"""Finds Cursor's directories from whatever `--data` names."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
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
    SERVER_DIRECTORY,
    SERVER_HISTORY,
    WORKSPACE_FILE_NAME,
    DataKind,
    Layout,
)
from cursorkit.system import host
from cursorkit.system.files import (
    absolute_path,
    is_within,
    may_exist,
    native_path,
    open_source,
    real_path,
    walk,
)

_FIRST_PAGE_BYTES = 4096
_CURSORS_TABLE = re.compile(rb"CREATE TABLE \W?(cursor|composer)")


def locate(data: str | os.PathLike[str] | None = None) -> Layout:
    """Returns the layout of the Cursor data at a path, or of the current user's if none is given.

    The path is a home, a data directory, its `User` folder, a database, a snapshot or an archive.
    """
    if data == "":  # as from an unset shell variable; it must not mean the current directory
        raise UsageError("The path to Cursor's data is empty. Give a path, or leave --data out.")
    try:
        layout = _own_layout() if data is None else _layout_of_path(absolute_path(data))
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
    """Looks harder for Cursor's data in a home in which `locate` finds nothing.

    The home's folders may be in another letter case, as after a copy from Windows, or the home may
    hold only the agent's configuration.
    """
    for platform, parent in APPLICATION_DATA.items():
        if platform is Platform.LINUX:
            continue
        for name in APPLICATION_NAMES:
            pattern = _case_insensitive_glob(str(parent / name))
            for data_directory in glob.glob(pattern, root_dir=home):
                if _holds_data(home / data_directory / "User"):
                    return _profile_layout(home, [home / data_directory], home)
    if not glob.glob(".cursor/*.json", root_dir=home):
        raise DataNotFoundError(f"{home} holds no Cursor data.")
    return _profile_layout(home, [], home, user_directory=home / ".cursor" / "User")


def _case_insensitive_glob(path: str) -> str:
    """Returns a glob pattern that matches a path in any letter case."""
    return re.sub("[A-Za-z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", path)


def default_data_directories(environment: Mapping[str, str], home: Path) -> list[Path]:
    """Returns where a Cursor started with this environment may keep its data, likeliest first."""

    def path_in_variable(name: str) -> Path | None:
        value = environment.get(name, "").strip()
        return native_path(value) if value else None

    system = host.platform()
    override = {Platform.WINDOWS: "APPDATA", Platform.LINUX: "XDG_CONFIG_HOME"}.get(system, "")
    parents = [
        path_in_variable("VSCODE_APPDATA"),
        path_in_variable(override),
        home / APPLICATION_DATA[system],
    ]
    directories = []
    portable = path_in_variable("VSCODE_PORTABLE")
    if portable and not is_another_editors(portable):
        directories.append(portable / "user-data")
    directories += [parent / name for parent in parents if parent for name in APPLICATION_NAMES]
    return list(dict.fromkeys(directories))


def is_another_editors(portable: Path) -> bool:
    """Returns True if a portable data folder is that of VS Code, which sets the same variable.

    Its database lists its tables on the first page, and has none that Cursor has named.
    """
    database = portable / "user-data" / "User" / "globalStorage" / DATABASE_NAME
    with suppress(OSError), open_source(database) as file:
        first_page = file.read(_FIRST_PAGE_BYTES)
        return b"CREATE TABLE" in first_page and not _CURSORS_TABLE.search(first_page)
    return False


def _holds_data(user_directory: Path) -> bool:
    """Returns True if a `User` folder has a `globalStorage` or a `workspaceStorage` in it."""
    return any(may_exist(user_directory / name) for name in ("globalStorage", "workspaceStorage"))


def _own_layout(chosen: Path | None = None) -> Layout:
    """Returns the layout of the current user's Cursor, in `chosen` or a default data directory."""
    home = native_path(Path.home())
    xdg_config = host.path_from_environment("XDG_CONFIG_HOME")
    xdg_cursor = xdg_config / "cursor" if xdg_config else None
    candidates = default_data_directories(os.environ, home)
    layout = _profile_layout(
        home,
        [chosen] if chosen else candidates,
        home,
        config_roots=[host.path_from_environment("CURSOR_CONFIG_DIR"), xdg_cursor],
        project_roots=[host.path_from_environment("CURSOR_DATA_DIR")],
    )
    return replace(layout, is_own=True, platform=host.platform(), root=layout.data_directory)


def _layout_of_path(path: Path) -> Layout:
    """Works out which kind of Cursor data a path holds, and returns the layout of that data."""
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
        return layout_of_database(path)
    os.listdir(path)  # so that "no permission" is not reported as "no data"
    for folder in (path, *path.parents[:3]):
        if folder.name == SERVER_DIRECTORY and may_exist(folder.parent / SERVER_HISTORY):
            return _layout_of_path(folder.parent)
    for user_directory in filter(_holds_data, (path / "User", path)):
        own_directory = _own_data_directory(user_directory)
        # A link inside someone else's data may lead to this user's own.
        if own_directory and (
            is_within(user_directory, path) or _is_same_path(path, own_directory)
        ):
            return _own_layout(own_directory)
        # Only the `User` folder of a data directory has `code.lock` and the rest beside it.
        for spelling in (user_directory, real_path(user_directory)):
            if spelling.name.lower() == "user" and _holds_data(spelling.with_name("User")):
                root = path if spelling is user_directory else spelling
                home = _home_above(spelling.parent)
                dot_cursor = _dot_cursor_in(spelling.parent)
                return _profile_layout(
                    root, [spelling.parent], home, config_roots=dot_cursor, project_roots=dot_cursor
                )
        dot_cursor = _dot_cursor_in(path)
        return _profile_layout(
            path, [], None, user_directory=path, config_roots=dot_cursor, project_roots=dot_cursor
        )
    if may_exist(path / DATABASE_NAME):
        return layout_of_database(path / DATABASE_NAME)
    # Anything else is taken for a home directory, from any operating system.
    parents = [path / parent for parent in APPLICATION_DATA.values()]
    candidates = [parent / name for name in APPLICATION_NAMES for parent in parents]
    if _dot_cursor_in(path):
        beside = (path / name for name in APPLICATION_NAMES)
        candidates += [directory for directory in beside if _holds_data(directory / "User")]
    if _is_same_path(path, Path.home()):
        own_directories = default_data_directories(os.environ, path)
        has_data = any(_holds_data(directory / "User") for directory in own_directories)
        if has_data or may_exist(path / SERVER_HISTORY):
            return _own_layout()
    layout = _profile_layout(path, candidates, path)
    own_directory = _own_data_directory(layout.data_directory / "User")
    is_own = own_directory is not None and is_within(layout.data_directory / "User", path)
    return _own_layout(own_directory) if is_own else layout


def _dot_cursor_in(backup: Path) -> list[Path]:
    """Returns the `.cursor` folder that someone has saved beside the editor's data, if any."""
    dot_cursor = backup / ".cursor"
    if os.path.isdir(dot_cursor) and not _is_same_path(dot_cursor, Path.home() / ".cursor"):
        return [dot_cursor]
    return []


def _is_same_path(first: Path, second: Path) -> bool:
    """Returns True if two paths are equal once their symlinks are resolved."""
    return real_path(first) == real_path(second)


def _own_data_directory(user_directory: Path) -> Path | None:
    """Returns the current user's data directory that has this `User` folder, symlinks resolved."""
    for data_directory in default_data_directories(os.environ, Path.home()):
        if _is_same_path(user_directory, data_directory / "User"):
            return data_directory
    return None


def _platform_of(data_directory: Path) -> Platform | None:
    """Returns the operating system whose default data directory this path ends like, if any."""
    for platform, parent in APPLICATION_DATA.items():
        folded_path = platform.fold(data_directory.as_posix())
        endings = (platform.fold(f"/{parent.as_posix()}/{name}") for name in APPLICATION_NAMES)
        if folded_path.endswith(tuple(endings)):
            return platform
    return None


def _home_above(data_directory: Path) -> Path | None:
    """Returns the home above a data directory in a default place, unless it is our own home."""
    platform = _platform_of(data_directory)
    if platform is None:
        return None
    home = data_directory.parents[len(APPLICATION_DATA[platform].parts)]
    return None if _is_same_path(home, Path.home()) else home


def layout_of_database(path: Path) -> Layout:
    """Returns the layout for reading one global or workspace database on its own."""
    has_workspace_file = may_exist(path.with_name(WORKSPACE_FILE_NAME))
    in_workspace = has_workspace_file or path.parent.parent.name == "workspaceStorage"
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
    """Returns the layout of the snapshot at `root`, or of one database in that snapshot.

    `path` is the snapshot or lies in it. If it names a database, or the directory of one, that
    database is read on its own.
    """
    snapshot_manifest = manifest.read_manifest(root)
    user_directory = root / manifest.USER_DIRECTORY
    home = root / manifest.HOME
    database = user_directory / "globalStorage" / DATABASE_NAME
    layout = Layout(
        DataKind.SNAPSHOT,
        root=root,
        global_database=database,
        user_directory=user_directory,
        platform=snapshot_manifest.platform,
        home=home if may_exist(home) else None,
        config_roots=tuple(root / place for place in snapshot_manifest.config_roots),
        project_roots=tuple(root / place for place in snapshot_manifest.project_roots),
        searched=(root,),
        project_stores={
            workspace_id: root / file
            for workspace_id, file in snapshot_manifest.project_stores.items()
        },
        host=snapshot_manifest.subject_host,
        user=snapshot_manifest.subject_user,
        taken_on=snapshot_manifest.host,
        is_from_unsound_data=snapshot_manifest.is_from_unsound_data,
        is_evidence=snapshot_manifest.is_of_another_machine,
        left_out=tuple(skipped.source for skipped in snapshot_manifest.skipped if skipped.is_loss),
    )
    manifest.refuse_links(root)
    file = path / DATABASE_NAME if path.is_dir() else path
    if not may_exist(file) or path.name == manifest.MANIFEST:
        return layout
    return replace(
        layout_of_database(file),
        kind=layout.kind,
        root=root,
        platform=layout.platform,
        host=layout.host,
        user=layout.user,
        taken_on=layout.taken_on,
        is_evidence=layout.is_evidence,
    )


def _archive_layout(root: Path) -> Layout:
    """Returns an archive's layout, refusing an archive that has no database or holds a symlink."""
    layout = archive.archive_layout(root, archive.read_description(root))
    archive.require_database(root)
    if link := next(filter(os.path.islink, walk(root, Warnings())), None):
        raise CursorkitError(
            f"{link} is a symlink, so the archive was altered. `cursorkit verify` lists what "
            "changed. Remove the link, or restore the archive from another copy."
        )
    return layout


def _distinct_paths(paths: Iterable[Path | None]) -> tuple[Path, ...]:
    """Drops None and repeated directories from a list of paths.

    Directories are compared by inode, since on macOS and Windows two spellings may name one.
    """
    by_identity: dict[object, Path] = {}
    for path in filter(None, paths):
        status = path.stat() if os.path.isdir(path) else None
        identity = (status.st_dev, status.st_ino) if status and status.st_ino else path
        by_identity.setdefault(identity, path)
    return tuple(by_identity.values())


def _profile_layout(
    root: Path,
    candidates: list[Path],
    home: Path | None,
    *,
    user_directory: Path | None = None,
    config_roots: Iterable[Path | None] = (),
    project_roots: Iterable[Path | None] = (),
) -> Layout:
    """Builds an installation's layout around the first candidate data directory that holds data.

    Raises `DataNotFoundError` if no `user_directory` is given, no candidate holds data, and the
    command-line agent's directories are absent too.
    """
    dot_cursor = home / ".cursor" if home else None
    xdg_cursor = home / ".config" / "cursor" if home else None
    configs = _distinct_paths([*config_roots, dot_cursor, xdg_cursor])
    projects = _distinct_paths([*project_roots, dot_cursor])
    agent_directories = [config / name for config in configs for name in ("chats", "acp-sessions")]
    agent_directories += [project / "projects" for project in projects]
    if home:
        agent_directories.append(home / SERVER_HISTORY)
    installations = _distinct_paths(path for path in candidates if _holds_data(path / "User"))
    if not user_directory and not installations and not any(map(may_exist, agent_directories)):
        places = "".join(f"\n  {path}" for path in [*candidates, *agent_directories])
        raise DataNotFoundError(
            f"No Cursor data was found. Looked in:{places}\nGive --data a home directory, "
            "Cursor's data directory, its User folder, a .vscdb file, a snapshot, or a tree of "
            "homes."
        )
    if user_directory is None:
        data_directory = installations[0] if installations else candidates[0]
        user_directory = data_directory / "User"
    return Layout(
        DataKind.PROFILE,
        root=root,
        global_database=user_directory / "globalStorage" / DATABASE_NAME,
        user_directory=user_directory,
        platform=_platform_of(user_directory.parent),
        home=home,
        config_roots=configs,
        project_roots=projects,
        searched=(*(candidates or [root]), *agent_directories),
        other_installations=installations[1:],
        user=hosts.user_of(home) if home else None,
    )
