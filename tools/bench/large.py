"""A seeded profile of any size for benchmarks, and the truth about what it holds."""

import random
import string
from collections import deque
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import apsw
import msgspec

from cursorkit.errors import CursorkitError
from cursorkit.format import keys
from cursorkit.format.indexes.header_table import derived_columns
from cursorkit.format.indexes.workspaces import to_identifier
from cursorkit.format.keys import DISK_KV, HEADERS, ITEMS, Owner
from cursorkit.format.model import Format, Workspace
from cursorkit.paths.location import Location
from cursorkit.reporting import Progress, no_progress
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import Era, SampleHome, put
from cursorkit.text.jsontext import Json, dumps
from tools.bench.filler import Filler
from tools.bench.long_chat import BULK_PER_TURN, TURN_LENGTH, LongChat, new_id

PHRASE = "the heron waits by the weir"
DELETED_PHRASE = "the otter left before dawn"
_BYTES_PER_SMALL_MESSAGE = 3_900
_LARGEST_VALUE = 6_000_000
_CHATS_AT_ONCE = 6
_INSERT = f"INSERT INTO {DISK_KV} VALUES (?, ?)"
_INSERT_TEXT = f"INSERT INTO {DISK_KV} VALUES (?, CAST(? AS TEXT))"


@dataclass(frozen=True)
class Shape:
    """The defaults give about 190,000 rows."""

    database_bytes: int = 2_000_000_000
    projects: int = 50
    chats: int = 850
    empty_chats: int = 85
    """How many of `chats` are drafts with no message."""
    deleted_chats: int = 8
    """Written like the others and then deleted. They are not among `chats`."""
    messages: int = 75_000
    seed: int = 1

    @classmethod
    def of_size(cls, gigabytes: float) -> "Shape":
        """The default shape, with more or fewer chats of the same kind."""
        scale = gigabytes / 2
        chats = max(round(cls.chats * scale), 2 * cls.projects)
        return cls(
            database_bytes=round(gigabytes * 1e9),
            chats=chats,
            empty_chats=chats // 10,
            deleted_chats=max(round(cls.deleted_chats * scale), 1),
            messages=max(round(cls.messages * scale), chats * TURN_LENGTH),
        )


@dataclass
class Project:
    folder: str
    workspace_id: str
    era: Era
    chats: list[str] = field(default_factory=list)


@dataclass
class Truth:
    """Counted while the profile is written, never read back through cursorkit."""

    shape: Shape
    database: str
    token: str
    """In the first prompt of `token_chat`. It has the form of a GitHub token."""
    token_chat: str = ""
    phrase: str = PHRASE
    phrase_chats: list[str] = field(default_factory=list)
    """The phrase is in a prompt, an answer and a tool result."""
    deleted_phrase: str = DELETED_PHRASE
    """In each message of each deleted chat, so only in free space. SQLite overwrites some."""
    deleted_chats: list[str] = field(default_factory=list)
    projects: list[Project] = field(default_factory=list)
    active: int = 0
    empty: int = 0
    messages: int = 0
    rows: int = 0
    """In the global `cursorDiskKV`."""


def truth_file(home: Path) -> Path:
    return home.with_name(f"{home.name}.truth.json")


def load_truth(home: Path) -> Truth:
    return msgspec.json.decode(truth_file(home).read_bytes(), type=Truth)


def generate(home: Path, shape: Shape | None = None, progress: Progress = no_progress) -> Truth:
    """Fill a new home directory, and save the truth beside it once the home is complete."""
    home = home.absolute()
    if home.exists() and any(home.iterdir()):
        raise CursorkitError(f"{home} is not empty. Choose a new directory for the sample.")
    truth_file(home).unlink(missing_ok=True)
    truth = _Generator(home, shape or Shape(), progress).run()
    truth_file(home).write_bytes(msgspec.json.format(msgspec.json.encode(truth)))
    return truth


class _Generator:
    def __init__(self, home: Path, shape: Shape, progress: Progress) -> None:
        self._shape = shape
        self._progress = progress
        self._chance = random.Random(shape.seed)
        self._filler = Filler(self._chance)
        self._sample = SampleHome(home)
        self._workspaces: list[Workspace] = []
        self._headers: dict[str, dict[str, Json]] = {}
        self._mean_bulk = 0.0
        body = self._chance.choices(string.ascii_letters + string.digits, k=36)
        self._truth = Truth(shape, str(self._sample.database), token="ghp_" + "".join(body))

    def run(self) -> Truth:
        shape, truth = self._shape, self._truth
        self._open_projects()
        active = shape.chats - shape.empty_chats
        old = [n for n, each in enumerate(truth.projects) if each.era is Era.WORKSPACE_LIST]
        old = old[: active // 20]
        chats = self._long_chats(active - 2 * len(old), shape.messages)
        self._plant(chats)
        truth.active, truth.messages = len(chats), sum(chat.length for chat in chats)
        doomed = [self._doomed_chat(number) for number in range(shape.deleted_chats)]
        with closing(apsw.Connection(truth.database)) as connection:
            connection.pragma("journal_mode", "off")
            connection.pragma("synchronous", 0)
            connection.pragma("secure_delete", 0)
            connection.pragma("cache_size", -100_000)
            with connection:
                self._interleave(connection, [*chats, *doomed])
                self._add_drafts(connection)
                self._index(connection)
            connection.pragma("journal_mode", "wal")
            for number in old:
                self._add_oldest_chats(number)
            with connection:  # last, so that nothing is written over what is deleted
                self._delete(connection, doomed)
            truth.rows = connection.execute(f"SELECT count(*) FROM {DISK_KV}").get
        return truth

    def _open_projects(self) -> None:
        """Most are of the newest era. One in ten was last opened before Cursor 3."""
        sample = self._sample
        for number in range(self._shape.projects):
            era = {5: Era.GLOBAL_LIST, 9: Era.WORKSPACE_LIST}.get(number % 10, Era.HEADER_TABLE)
            sample.era, relative = era, f"work/project-{number:02}"
            self._workspaces.append(sample.project(relative))
            project = Project(str(sample.home / relative), self._workspaces[-1].id, era)
            self._truth.projects.append(project)
        sample.era = Era.HEADER_TABLE

    def _header(self, number: int, title: str | None) -> dict[str, Json]:
        """Chats are dealt out to the projects in turn."""
        project, chat_id = self._project(number), new_id(self._chance)
        started = rows.START_MS - 30_000_000_000 + self._chance.randrange(30_000_000_000)
        header: dict[str, Json] = {"composerId": chat_id, "createdAt": started}
        if title:
            header |= {"name": title, "lastUpdatedAt": started + 3_600_000}
        if project.era is not Era.WORKSPACE_LIST:
            identifier = to_identifier(self._workspace(number), self._sample.platform)
            header["workspaceIdentifier"] = identifier
        project.chats.append(chat_id)
        self._headers[chat_id] = {"type": "head", **header}
        return header

    def _project(self, number: int) -> Project:
        return self._truth.projects[number % self._shape.projects]

    def _workspace(self, number: int) -> Workspace:
        return self._workspaces[number % self._shape.projects]

    def _chat(self, number: int, length: int) -> LongChat:
        return LongChat(
            self._header(number, self._filler.prose(4).rstrip(".")),
            self._workspace(number).location or Location("/"),
            self._sample.platform,
            length,
            self._project(number).era is Era.HEADER_TABLE,
            self._chance,
            self._filler,
            self._bulk_size,
        )

    def _long_chats(self, count: int, messages: int) -> list[LongChat]:
        weights = [self._chance.lognormvariate(0, 0.9) for _ in range(count)]
        share = max(messages - 4 * count, 0) / sum(weights)
        lengths = [4 + int(weight * share) for weight in weights]
        lengths[0] += max(messages - sum(lengths), 0)
        chats = [self._chat(number, length) for number, length in enumerate(lengths)]
        for number in range(0, count, 11):
            self._sample.transcript(self._workspace(number), chats[number].id)
        return chats

    def _plant(self, chats: list[LongChat]) -> None:
        for position, chat in zip((0, 3, 2), chats[:: len(chats) // 3 + 1], strict=False):
            chat.planted[position] = PHRASE
            self._truth.phrase_chats.append(chat.id)
        last = chats[-1]
        last.planted[0] = f"{last.planted.get(0, '')} Use {self._truth.token} to push."
        self._truth.token_chat = last.id

    def _doomed_chat(self, number: int) -> LongChat:
        chat = self._chat(number, 10 * TURN_LENGTH)
        chat.planted = dict.fromkeys(range(chat.length), DELETED_PHRASE)
        self._truth.deleted_chats.append(self._project(number).chats.pop())
        return chat

    def _bulk_size(self) -> int:
        """Most values are a few kilobytes, and a few are megabytes. The factor's mean is 1."""
        factor = self._chance.lognormvariate(-1.28, 1.6)
        return min(int(self._mean_bulk * factor) + 100, _LARGEST_VALUE)

    def _interleave(self, connection: apsw.Connection, chats: list[LongChat]) -> None:
        """A few chats are in use at once, and now and then one is put aside for much later."""
        self._chance.shuffle(chats)
        waiting, goal = deque(chats), self._shape.database_bytes
        left, page_size = sum(chat.length for chat in chats), connection.pragma("page_size")
        while waiting:
            written = connection.pragma("page_count") * page_size
            self._progress("Writing chats", written, goal)
            room = max(goal - written - left * _BYTES_PER_SMALL_MESSAGE, 0)
            self._mean_bulk = room / (left / TURN_LENGTH + 1) / BULK_PER_TURN
            place = self._chance.randrange(min(len(waiting), _CHATS_AT_ONCE))
            chat = waiting[place]
            left -= min(chat.remaining, TURN_LENGTH)
            for key, value in chat.turn():
                is_binary = keys.BLOB.has(key)
                connection.execute(_INSERT if is_binary else _INSERT_TEXT, (key, value))
            if not chat.remaining or self._chance.random() < 0.1:
                del waiting[place]
                waiting.extend([chat] if chat.remaining else [])

    def _add_drafts(self, connection: apsw.Connection) -> None:
        for number in range(self._shape.empty_chats):
            record = {"_v": 16, **self._header(number, None), "fullConversationHeadersOnly": []}
            connection.execute(_INSERT, (keys.RECORD.key(record["composerId"]), dumps(record)))
            self._truth.empty += 1

    def _index(self, connection: apsw.Connection) -> None:
        stale_list: list[Json] = []
        for number, project in enumerate(self._truth.projects):
            headers = [self._headers[chat_id] for chat_id in project.chats]
            if project.era is Era.WORKSPACE_LIST:
                listing = {"allComposers": headers, "selectedComposerIds": project.chats[:1]}
                database = self._workspace(number).database or Path()
                put(database, ITEMS, {"composer.composerData": listing})
                continue
            stale_list += headers if project.era is Era.GLOBAL_LIST else []
            for chat_id, header in zip(project.chats, headers, strict=True):
                columns: dict[str, Json] = {"composerId": chat_id, "value": dumps(header)}
                columns |= derived_columns(chat_id, header)
                names, marks = ", ".join(columns), ", ".join("?" * len(columns))
                sql = f"INSERT INTO {HEADERS} ({names}) VALUES ({marks})"
                connection.execute(sql, tuple(columns.values()))
        row = ("composer.composerHeaders", dumps({"allComposers": stale_list}))
        connection.execute(f"INSERT INTO {ITEMS} VALUES (?, ?)", row)

    def _add_oldest_chats(self, number: int) -> None:
        messages = [rows.user(self._filler.prose(20)), rows.assistant(self._filler.prose(80))]
        for era, form in ((Era.CHAT_TABS, Format.CHAT_TAB), (Era.WORKSPACE_LIST, Format.INLINE)):
            workspace = self._workspace(number)
            chat_id = self._sample.chat(workspace, "An old chat", messages, era=era, form=form)
            self._project(number).chats.append(chat_id)
            self._truth.active += 1
            self._truth.messages += len(messages)

    def _delete(self, connection: apsw.Connection, chats: list[LongChat]) -> None:
        """As Cursor does: the record becomes NULL, and the shared blobs stay."""
        for chat in chats:
            for family in keys.families(owner=Owner.CHAT):
                start = family.prefix + chat.id
                bounds = (f"{start}:", f"{start};")
                connection.execute(f"DELETE FROM {DISK_KV} WHERE key >= ? AND key < ?", bounds)
            sql = f"UPDATE {DISK_KV} SET value = NULL WHERE key = ?"
            connection.execute(sql, (keys.RECORD.key(chat.id),))
