"""Opens one installation's data for reading, and says whose data it is."""

import getpass
import os
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from cursorkit.chats.build import build_catalog
from cursorkit.chats.catalog import Catalog
from cursorkit.chats.store import ChatStore
from cursorkit.errors import CursorkitError, DataChangedError, UnreadableError
from cursorkit.format.model import Conversation, Message, State, Workspace
from cursorkit.format.stores.base import begin_census
from cursorkit.format.stores.recovered import Provenance, provenance_of, recovered_subject
from cursorkit.reporting import Progress, Topic, Warnings, no_progress
from cursorkit.sources.archive import recorded_sizes
from cursorkit.sources.layout import DataKind, Layout
from cursorkit.sources.locate import locate
from cursorkit.sources.manifest import read_manifest
from cursorkit.sources.trees import find_data, layouts_of_user, single_layout
from cursorkit.sources.verification import Verification, describe_failure, size_problems
from cursorkit.sqlite.database import Database
from cursorkit.sqlite.reader import DatabaseReader
from cursorkit.sqlite.reader import ReadMode as ReadMode
from cursorkit.system.background_runs import keeping_runs_out
from cursorkit.system.scratch import Scratch

if TYPE_CHECKING:
    from cursorkit.chats.parts import PartFinder


@dataclass
class Collection:
    """Holds what the profiles share that were found in one disk, tree or packed file."""

    layouts: list[Layout]
    """The data of every user there, whether or not it was chosen with `--user`."""
    secrets: dict[object, Any] = field(default_factory=dict)
    """The secrets that each user's data was found to hold, so that none is searched twice."""


class Profile:
    """Holds one installation's data, open for reading.

    Use it as a context manager, so that its private copies are removed.
    """

    def __init__(
        self,
        layout: Layout,
        mode: ReadMode = ReadMode.COPY_WHOLE_IF_ROOM,
        *,
        progress: Progress = no_progress,
    ) -> None:
        self.layout = layout
        self.progress = progress
        self._mode = mode
        self.collection = Collection([layout])
        self.verification: Verification | None = None
        """The result of verifying a snapshot or an archive, once that has been done."""
        self.warnings = Warnings()
        own_mode = ReadMode.SNAPSHOT if layout.is_frozen else mode
        self.reader = DatabaseReader(
            own_mode, check=layout.refuse_link, is_idle=self._is_idle, progress=progress
        )
        if layout.kind is DataKind.ARCHIVE:  # it is read in place, so no run may add to it
            held = ExitStack()
            held.enter_context(keeping_runs_out(progress))
            self.reader.scratch.on_close(held.close)
        for other in layout.other_installations:
            self.warnings.add(f"There is more Cursor data in {other}. Give it to --data to use it.")
        for source in layout.left_out:
            self.warnings.add(
                f"The snapshot {layout.root} is partial: it lacks {source}.", Topic.NOT_SEARCHED
            )

    def _is_idle(self) -> bool:
        """Returns True if neither Cursor nor any other program has the data open."""
        from cursorkit.sources.running import find_running_cursor  # listing processes is slow

        return find_running_cursor(self.layout) is None

    def expect_full_scan(self) -> None:
        """Says that most of the data is about to be read. Call it before anything has been."""
        self.reader.expect_full_scan()

    @cached_property
    def catalog(self) -> Catalog:
        """Returns every workspace and chat. The first call reads all the stores."""
        return build_catalog(self.layout, self.reader.open, self.warnings, self.progress)

    @cached_property
    def chats(self) -> ChatStore:
        """Returns the reader of chats' messages, records and headers."""
        return ChatStore(self.catalog, self.reader.open, self.warnings)

    @cached_property
    def parts(self) -> "PartFinder":
        """Returns the finder of all that a chat consists of."""
        from cursorkit.chats.parts import PartFinder  # most commands that only read do without

        return PartFinder(self.layout, self.chats)

    @cached_property
    def provenance(self) -> Provenance | None:
        """Returns each row's status if `recover` wrote this data, or None for any other data."""
        return provenance_of(self.layout)

    def narrow_to(self, text: str) -> None:
        """Builds a catalog of just one chat, if `text` begins its id and the database is large."""
        database = None
        with suppress(UnreadableError):  # the whole catalog says so
            database = self.global_database
        if "catalog" in self.__dict__ or not text or database is None or database.is_small:
            return
        if text.isupper():
            text = text.lower()
        warnings = Warnings()
        catalog = build_catalog(self.layout, self.reader.open, warnings, self.progress, only=text)
        found = [chat for chat in catalog.conversations.values() if chat.id.startswith(text)]
        # Any other may be a subagent, which takes its place from its parent's record.
        if (
            len(found) == 1
            and found[0].location
            and (found[0].is_indexed or found[0].is_outside_editor)
        ):
            self.warnings.update(warnings)
            self.__dict__["catalog"] = catalog

    def look_ahead(self, begin: Callable[[Database], None]) -> None:
        """Calls `begin` with the global database, to start a scan while the catalog is built."""
        with suppress(UnreadableError):  # the catalog says so
            if "catalog" not in self.__dict__ and (database := self.global_database):
                begin(database)

    def measure(self) -> None:
        """Counts every row and byte, unless that has been done."""
        self.look_ahead(begin_census)
        self.catalog.measure()

    @property
    def global_database(self) -> Database | None:
        """Opens the global database, or returns None if there is none that can be read."""
        path = self.layout.global_database
        is_readable = path and path.exists() and path not in self.warnings.unreadable
        return self.reader.open(path) if path and is_readable else None

    @property
    def is_large(self) -> bool:
        """Returns True if the global database is too large to be read at next to no cost."""
        database = self.global_database
        return database is not None and not database.is_small

    @contextmanager
    def open_other(
        self, data: str | os.PathLike[str], user: str | None = None
    ) -> Iterator["Profile"]:
        """Opens other data in the same read mode. Its warnings become this profile's."""
        other = open_in_mode(data, user, self._mode, self.progress)
        try:
            with other:
                yield other
        finally:
            other.warnings.rewrite(other.layout.as_given)
            self.warnings.update(other.warnings)

    def open_beside(self, layout: Layout) -> "Profile":
        """Opens a layout in the same read mode, with its own warnings, until this one closes."""
        other = Profile(layout, self._mode, progress=self.progress)
        self.reader.scratch.on_close(other.close)
        return other

    def with_stand_ins(self, stand_ins: Mapping[Path, Path]) -> "Profile":
        """Opens this data again, reading another file in the place of each of some databases.

        The two profiles share their warnings, which start afresh.
        """
        self.forget()
        self.warnings.clear()
        other = self.open_beside(self.layout)
        self.warnings.update(other.warnings)
        other.warnings = self.warnings
        for path, file in stand_ins.items():
            other.reader.substitute(path, file)
        return other

    def open_until_closed(self, data: str | os.PathLike[str]) -> "Profile":
        """Opens whatever `--data` accepts, with its own warnings, until this profile closes."""
        other = open_in_mode(data, None, self._mode, self.progress)
        self.reader.scratch.on_close(other.close)
        return other

    def of_file(self, database: Path) -> "Profile":
        """Opens one other database, such as a backup, through this profile's private copies."""
        other = Profile(locate(database), progress=self.progress)
        other.reader = self.reader
        return other

    @contextmanager
    def looking_at(self, database: Path) -> Iterator["Profile"]:
        """Opens one other database as `of_file` does, and removes its copy afterwards."""
        try:
            yield self.of_file(database)
        finally:
            self.reader.discard(database)

    def integrity_problem(self, database: Path, *, deep: bool) -> str | None:
        """Returns the first problem that SQLite's own check finds in a database, if any."""
        problems = self.reader.open(database).integrity_problems(deep=deep)
        return problems[0].splitlines()[-1] if problems else None

    def workspaces(self) -> Iterator[Workspace]:
        """Yields every workspace."""
        return iter(self.catalog.workspaces.values())

    def conversations(self) -> Iterator[Conversation]:
        """Yields the fullest version of every conversation but the deleted ones."""
        self.measure()
        chats = self.catalog.conversations.values()
        return (chat.fullest for chat in chats if chat.state is not State.DELETED)

    def messages(self, conversation: Conversation | str) -> Iterator[Message]:
        """Yields the messages of a conversation, given itself or its id, in their true order."""
        if isinstance(conversation, str):
            conversation = self.catalog.find_chat(conversation).fullest
        return self.chats.messages(conversation)

    def forget(self) -> None:
        """Drops the copies and the catalog, so that the next read sees the data as it is then."""
        self.reader.release()
        for name in ("catalog", "chats", "parts"):
            self.__dict__.pop(name, None)

    def close(self) -> None:
        """Closes every database and removes the private copies."""
        self.reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if error is None:
                self.reader.check_unchanged()
            elif isinstance(error, Exception) and not isinstance(error, DataChangedError):
                self.reader.prove()  # a page from another moment can cause any error
        finally:
            self.close()
            if isinstance(error, CursorkitError):
                error.args = (self.layout.as_given(str(error)),)


def open_data(
    data: str | os.PathLike[str] | None = None,
    *,
    user: str | None = None,
    no_copy: bool = False,
    full_copy: bool | None = None,
    progress: Progress = no_progress,
) -> Profile:
    """Opens this user's Cursor data, or whatever `--data` would accept.

    While Cursor is closed, only the needed pages of a large database are read. While it runs, the
    database is copied whole if there is room. `full_copy` always asks for that copy, or never. If
    Cursor changes what is read without a copy, `DataChangedError` is raised: at the latest, on
    leaving the `with`.
    """
    return open_in_mode(data, user, read_mode(no_copy, full_copy), progress)


def read_mode(no_copy: bool, full_copy: bool | None) -> ReadMode:
    """Translates the two public options into a read mode."""
    if no_copy:
        return ReadMode.NO_COPY
    if full_copy is None:
        return ReadMode.COPY_PAGES_IF_IDLE
    return ReadMode.COPY_WHOLE if full_copy else ReadMode.COPY_PAGES


def open_in_mode(
    data: str | os.PathLike[str] | None, user: str | None, mode: ReadMode, progress: Progress
) -> Profile:
    """Finds the data of one user, unpacking it if need be, and opens it as a profile."""
    with ExitStack() as stack:
        scratch, warnings = stack.enter_context(closing(Scratch())), Warnings()
        layouts = find_data(data, scratch, warnings, progress)
        profile = Profile(single_layout(layouts_of_user(layouts, user)), mode, progress=progress)
        profile.collection = Collection(layouts)
        profile.warnings.update(warnings)
        profile.reader.scratch.on_close(stack.pop_all().close)
    try:
        _check_sizes(profile)
    except BaseException:
        profile.close()
        raise
    return profile


def _check_sizes(profile: Profile) -> None:
    """Records it if a file of a snapshot or an archive is gone, or has another size."""
    layout = profile.layout
    sizes: dict[str, list[int]] = {}
    if layout.kind is DataKind.SNAPSHOT:
        sizes = {file.path: [file.size] for file in read_manifest(layout.root).files}
    elif layout.kind is DataKind.ARCHIVE:
        with suppress(UnreadableError):  # the catalog says so
            if database := profile.global_database:
                sizes = recorded_sizes(database)
    if problems := size_problems(layout.root, sizes):
        profile.warnings.add_unsound(layout.as_given(describe_failure(layout.root, problems)))


def open_every_user(
    data: str | os.PathLike[str] | None = None,
    *,
    user: str | None = None,
    no_copy: bool = False,
    full_copy: bool | None = None,
    progress: Progress = no_progress,
) -> AbstractContextManager[list[Profile]]:
    """Opens a profile for each user of a mounted disk or a collection, as `open_data` does."""
    return open_every_user_in_mode(data, user, read_mode(no_copy, full_copy), progress)


@contextmanager
def open_every_user_in_mode(
    data: str | os.PathLike[str] | None, user: str | None, mode: ReadMode, progress: Progress
) -> Iterator[list[Profile]]:
    """Finds the data of every user, unpacking it if need be, and opens a profile for each."""
    with ExitStack() as stack:
        scratch, warnings = stack.enter_context(closing(Scratch())), Warnings()
        collection = Collection(find_data(data, scratch, warnings, progress))
        profiles = [
            stack.enter_context(Profile(layout, mode, progress=progress))
            for layout in layouts_of_user(collection.layouts, user)
        ]
        for profile in profiles:
            profile.collection = collection
            for message in warnings.unsound:  # damage to a packed file may have hit any user
                profile.warnings.add_unsound(message)
            _check_sizes(profile)
        profiles[0].warnings.update(warnings)
        yield profiles


UNKNOWN = "unknown"

_Result = TypeVar("_Result")


class Subject(NamedTuple):
    """Names the user whose data a profile is, and their machine."""

    user: str
    host: str


def subject_of(profile: Profile) -> Subject:
    """Returns whose data a profile is. Only this user's own Cursor is named from this machine."""
    subject = subject_without_reading(profile.layout)
    if subject.user == UNKNOWN and (home := profile.catalog.folders.home):
        return subject._replace(user=home.name)
    return subject


def subject_without_reading(layout: Layout) -> Subject:
    """Returns whose data it is as far as its place, a manifest or a recovery's record tells."""
    if layout.is_own:
        return Subject(account_name() or UNKNOWN, socket.gethostname())
    if recovered := recovered_subject(layout):
        return Subject(*recovered)
    return Subject(layout.user or UNKNOWN, layout.host or UNKNOWN)


def account_name() -> str | None:
    """Returns the login name of whoever runs cursorkit, if the system gives one."""
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):
        return None


def as_profiles(profiles: Profile | Sequence[Profile]) -> Sequence[Profile]:
    """Returns a list of profiles, given one or several."""
    return [profiles] if isinstance(profiles, Profile) else profiles


def for_each_user(
    profiles: Sequence[Profile], job: Callable[[Profile], _Result]
) -> list[tuple[Profile, _Result]]:
    """Runs a job on each profile, and returns the profiles with their results.

    A user for whom it fails is left out, with a warning. It raises only if it fails for all.
    """
    if len(profiles) == 1:
        return [(profiles[0], job(profiles[0]))]
    results, errors = [], []
    for profile in profiles:
        layout = profile.layout
        try:
            results.append((profile, job(profile)))
            profile.reader.check_unchanged()
        except DataChangedError:
            raise
        except CursorkitError as error:
            errors.append(error)
            warning = f"Left out {layout.owner_name}: {str(error).splitlines()[0]}"
            warning = warning.removesuffix(" Nearest:").removesuffix(" The nearest known paths:")
            if isinstance(error, UnreadableError):
                profile.warnings.add_unreadable(layout.root, warning)
            else:
                profile.warnings.add(warning)
        profile.forget()  # or the copies of all users would have to fit at once
    if not results:
        raise errors[0]
    return results
