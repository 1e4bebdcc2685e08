"""Agents that were run through Cursor's SDK: an `index.db`, and a `store.db` for each."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from cursorkit.errors import UnreadableError
from cursorkit.format.indexes.headers import describe
from cursorkit.format.messages.parsing import parse_message
from cursorkit.format.messages.times import first_time
from cursorkit.format.model import (
    Attribution,
    Format,
    MessageReader,
    OpenDatabase,
    Source,
    StoredMessage,
    WorkspaceLink,
)
from cursorkit.format.stores import cli
from cursorkit.format.stores.base import DatabaseFile, Discovery, Role, Store
from cursorkit.format.stores.states import root_digest
from cursorkit.paths.location import parse_stored
from cursorkit.sqlite.database import Database
from cursorkit.system.files import may_exist
from cursorkit.text.jsontext import Json, as_dict, as_list, as_text, dig, to_bytes, try_parse

FOLDER = "sdk-agent-store"
INDEX = "index.db"
DESCRIPTION = "SDK agent"
_AGENTS, _RUNS, _EVENTS = "agents", "runs", "run_events"


class SdkAgents(Store):
    def find(self, found: Discovery) -> None:
        for root in found.layout.project_roots:
            for parent in (root, *found.list_directory(root / "projects")):
                for directory in found.list_directory(parent / FOLDER):
                    _find_in(found, directory)


def _find_in(found: Discovery, directory: Path) -> None:
    file, stores = (
        DatabaseFile(directory / INDEX, Role.SDK),
        found.list_directory(directory / _AGENTS),
    )
    index, agents = found.open_own(file) if may_exist(file.path) else None, []
    try:
        agents = list(index.records(_AGENTS)) if index else []
    except UnreadableError as error:
        found.fail(file, error)
    if index and not file.error and "agent_id" not in index.tables.get(_AGENTS, ()):
        found.unknown["store"].append(str(file.path))
    for agent in agents:
        if chat_id := as_text(agent.get("agent_id")):
            digest = hashlib.sha256(to_bytes(chat_id)).hexdigest()
            names = [directory / _AGENTS / name for name in (f"agent-{digest}", digest)]
            own = next((each for each in names if each in stores), names[0])
            stores = [each for each in stores if each != own]
            _add(found, chat_id, own / cli.STORE, agent, Source(file.path, _AGENTS, chat_id))
    for store in filter(may_exist, (each / cli.STORE for each in stores)):
        try:
            named = as_text(cli.read_store_meta(found.open(store)).get("agentId"))
        except UnreadableError:
            named = None
        _add(found, named or store.parent.name, store, {}, None)


def _add(found: Discovery, chat_id: str, store: Path, agent: Json, row: Source | None) -> None:
    chat = found.chat(chat_id, row or Source(store))
    chat.unwritten.append(DESCRIPTION)
    describe(chat, agent, row or Source(store))
    root = root_digest(dig(try_parse(agent.get("latest_checkpoint_ref_json")), "blobId"))
    file = DatabaseFile(store, Role.SDK, chat_id=chat_id)
    content = cli.store_content(found, chat, file, Format.SDK, root)
    if may_exist(store):
        found.chat(chat_id, content.source)
    if row:
        with suppress(UnreadableError):  # reading its events says so
            for run in found.open(row.file).records(_RUNS, "agent_id", chat_id):
                chat.note_activity(first_time(run, ("finished_at", "started_at"))[0])
        read = partial(_with_events, content.read, row.file, chat_id)
        content = replace(
            content, read=read, source=content.source if may_exist(store) else Source(row.file)
        )
    if place := parse_stored(agent.get("workspace_ref"), found.folders.platform):
        owner = found.workspace_at(place)
        chat.links.append(
            WorkspaceLink(Attribution.SDK_AGENT, owner, content.source, location=place)
        )
    found.contents[chat_id].append(content)


def _with_events(
    read: MessageReader, index: Path, chat_id: str, open_database: OpenDatabase
) -> Iterator[StoredMessage]:
    """A run that was cut short has calls in its events that no state has. They have no prompts."""
    called, has_state = set[str | None](), False
    for stored in read(open_database):
        message = parse_message(stored.value, chat_id, stored.id, stored.source)
        called.update(call.id for call in message.tool_calls)
        has_state |= not message.gap
        yield stored
    database = open_database(index)
    runs = database.records(_RUNS, "agent_id", chat_id, order="turn_number")
    for run in list(runs):
        for stored in _run_messages(database, run):
            message = parse_message(stored.value, chat_id, stored.id, stored.source)
            if (
                not has_state
                or message.error
                or any(c.id not in called for c in message.tool_calls)
            ):
                yield stored


def _run_messages(index: Database, run: Json) -> Iterator[StoredMessage]:
    """A call is reported at each change of its status, and a text in pieces."""
    found: dict[object, StoredMessage] = {}
    text: dict[str, Json] | None = None
    for event in index.records(_EVENTS, "run_id", run.get("run_id"), order="seq"):
        payload = as_dict(try_parse(event.get("payload_json")))
        said = as_dict(payload.get("message")) if "schemaVersion" in payload else payload
        kind = said.get("type") or event.get("event_type")
        name = f"{run.get('run_id')}:{event.get('seq')}"
        if kind == "tool_call":
            call_id, text = as_text(said.get("call_id")) or name, None
            part = {"type": "tool-call", "toolCallId": call_id}
            part |= {
                member: said[member]
                for member in ("name", "args", "status", "result")
                if member in said
            }
            if call_id in found:
                as_dict(found[call_id].value)["content"][0] |= part
                continue
            name = call_id
        elif kind in ("assistant", "thinking"):
            pieces = [said, *as_list(dig(said, "message", "content"))]
            piece = "".join(filter(None, (as_text(dig(each, "text")) for each in pieces)))
            form = "text" if kind == "assistant" else "reasoning"
            if text and text["type"] == form:
                text["text"] += piece
                continue
            part = text = {"type": form, "text": piece}
        else:
            continue
        value = {"role": "assistant", "content": [part], "created_at": event.get("created_at")}
        value["modelType"] = run.get("model")
        found[name] = StoredMessage(
            name, value, Source(index.path, _EVENTS, f"{run.get('run_id')}:{event.get('seq')}")
        )
    yield from found.values()
    source, ended = (
        Source(index.path, _RUNS, str(run.get("run_id"))),
        {"created_at": run.get("finished_at")},
    )
    if not found and (result := as_text(run.get("result"))):
        yield StoredMessage(
            None, {"role": "assistant", "content": [{"text": result}], **ended}, source
        )
    if str(run.get("status")).lower() == "error":
        error = as_text(run.get("error_code")) or "no reason is stored"
        yield StoredMessage(
            None, {"role": "system", "content": [], "error": error, **ended}, source
        )


def index_texts(index: Database) -> Iterator[tuple[Source, str | None, bytes]]:
    """What its runs said and did, each with its chat. Not `agents`, which holds keys."""
    owners = {}
    for run in index.records(_RUNS):
        owners[run_id := run.get("run_id")] = as_text(run.get("agent_id"))
        if text := as_text(run.get("result")):
            yield Source(index.path, _RUNS, str(run_id)), owners[run_id], to_bytes(text)
    for event in index.records(_EVENTS):
        if text := as_text(event.get("payload_json")):
            source = Source(index.path, _EVENTS, f"{event.get('run_id')}:{event.get('seq')}")
            yield source, owners.get(event.get("run_id")), to_bytes(text)
