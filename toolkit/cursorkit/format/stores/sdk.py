"""Finds and reads the chats of agents that were run through Cursor's SDK.

An `index.db` lists the agents, their runs and the runs' events. Each agent also has a `store.db`,
like that of a command-line chat.
"""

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
from cursorkit.format.stores.states import digest_from_hex
from cursorkit.paths.location import parse_stored
from cursorkit.sqlite.database import Database
from cursorkit.system.files import may_exist
from cursorkit.text.jsontext import Json, as_dict, as_list, as_text, dig, to_bytes, try_parse

FOLDER = "sdk-agent-store"
INDEX = "index.db"
DESCRIPTION = "SDK agent"
_AGENTS = "agents"
"""The name of both the index's table of agents and the directory that holds their stores."""
_RUNS = "runs"
_EVENTS = "run_events"


class SdkAgents(Store):
    """Finds the chats of SDK agents, in every `sdk-agent-store` folder."""

    def find(self, discovery: Discovery) -> None:
        """Adds the agents in the SDK's folders, both at the top level and in each project."""
        for root in discovery.layout.project_roots:
            for parent in (root, *discovery.list_directory(root / "projects")):
                for directory in discovery.list_directory(parent / FOLDER):
                    _add_agents_in(discovery, directory)


def _add_agents_in(discovery: Discovery, directory: Path) -> None:
    """Adds the agents that a directory's `index.db` lists, then those that only have a store."""
    index_file = DatabaseFile(directory / INDEX, Role.SDK)
    unclaimed = discovery.list_directory(directory / _AGENTS)
    index = discovery.add_database(index_file) if may_exist(index_file.path) else None
    agents = []
    if index:
        try:
            agents = list(index.records(_AGENTS))
        except UnreadableError as error:
            discovery.mark_unreadable(index_file, error)
        if not index_file.error and "agent_id" not in index.tables.get(_AGENTS, ()):
            discovery.unknown["store"].append(str(index_file.path))
    for agent in agents:
        chat_id = as_text(agent.get("agent_id"))
        if not chat_id:
            continue
        digest = hashlib.sha256(to_bytes(chat_id)).hexdigest()
        candidates = [directory / _AGENTS / name for name in (f"agent-{digest}", digest)]
        agent_directory = next((path for path in candidates if path in unclaimed), candidates[0])
        unclaimed = [path for path in unclaimed if path != agent_directory]
        index_row = Source(index_file.path, _AGENTS, chat_id)
        _add_agent(discovery, chat_id, agent_directory / cli.STORE_FILE, agent, index_row)
    for agent_directory in unclaimed:
        store = agent_directory / cli.STORE_FILE
        if not may_exist(store):
            continue
        try:
            stated_id = as_text(cli.read_store_meta(discovery.open(store)).get("agentId"))
        except UnreadableError:
            stated_id = None
        _add_agent(discovery, stated_id or agent_directory.name, store, {}, None)


def _add_agent(
    discovery: Discovery, chat_id: str, store: Path, agent: Json, index_row: Source | None
) -> None:
    """Adds one SDK agent as a chat, from its `store.db` and any row that it has in the index."""
    source = index_row or Source(store)
    chat = discovery.add_chat(chat_id, source)
    chat.read_only_stores.append(DESCRIPTION)
    describe(chat, agent, source)
    checkpoint = try_parse(agent.get("latest_checkpoint_ref_json"))
    root_digest = digest_from_hex(dig(checkpoint, "blobId"))
    file = DatabaseFile(store, Role.SDK, chat_id=chat_id)
    content = cli.store_content(discovery, chat, file, Format.SDK, root_digest)
    if may_exist(store):
        discovery.add_chat(chat_id, content.source)
    if index_row:
        with suppress(UnreadableError):  # reading the agent's events reports the error
            for run in discovery.open(index_row.file).records(_RUNS, "agent_id", chat_id):
                chat.note_activity(first_time(run, ("finished_at", "started_at"))[0])
        read = partial(_messages_with_events, content.read, index_row.file, chat_id)
        content_source = content.source if may_exist(store) else Source(index_row.file)
        content = replace(content, read=read, source=content_source)
    if location := parse_stored(agent.get("workspace_ref"), discovery.folders.platform):
        workspace_id = discovery.workspace_at(location)
        link = WorkspaceLink(Attribution.SDK_AGENT, workspace_id, content.source, location=location)
        chat.links.append(link)
    discovery.contents[chat_id].append(content)


def _messages_with_events(
    read_store: MessageReader, index_file: Path, chat_id: str, open_database: OpenDatabase
) -> Iterator[StoredMessage]:
    """Yields the messages in an agent's store, then those that only the events of its runs have.

    A run that was cut short has tool calls in its events that no agent state has. The events
    never include the prompts.
    """
    stored_call_ids: set[str | None] = set()
    store_has_message = False
    for stored in read_store(open_database):
        message = parse_message(stored.value, chat_id, stored.id, stored.source)
        stored_call_ids.update(call.id for call in message.tool_calls)
        if not message.gap:
            store_has_message = True
        yield stored
    index = open_database(index_file)
    runs = list(index.records(_RUNS, "agent_id", chat_id, order="turn_number"))
    for run in runs:
        for stored in _run_messages(index, run):
            message = parse_message(stored.value, chat_id, stored.id, stored.source)
            if (
                not store_has_message
                or message.error
                or any(call.id not in stored_call_ids for call in message.tool_calls)
            ):
                yield stored


def _run_messages(index: Database, run: Json) -> Iterator[StoredMessage]:
    """Yields one run's messages from its events, or else its result, and then any error."""
    messages = _messages_from_events(index, run)
    yield from messages
    source = Source(index.path, _RUNS, str(run.get("run_id")))
    end_time = {"created_at": run.get("finished_at")}
    if not messages and (result := as_text(run.get("result"))):
        answer = {"role": "assistant", "content": [{"text": result}], **end_time}
        yield StoredMessage(None, answer, source)
    if str(run.get("status")).lower() == "error":
        error = as_text(run.get("error_code")) or "no reason is stored"
        failure = {"role": "system", "content": [], "error": error, **end_time}
        yield StoredMessage(None, failure, source)


def _messages_from_events(index: Database, run: Json) -> list[StoredMessage]:
    """Joins the events of one run into messages.

    A tool call has an event for each change of its status, and a text arrives in pieces.
    """
    messages: dict[object, StoredMessage] = {}
    open_text_part: dict[str, Json] | None = None  # further pieces of text are added to this
    for event in index.records(_EVENTS, "run_id", run.get("run_id"), order="seq"):
        payload = as_dict(try_parse(event.get("payload_json")))
        body = as_dict(payload.get("message")) if "schemaVersion" in payload else payload
        event_type = body.get("type") or event.get("event_type")
        event_key = f"{run.get('run_id')}:{event.get('seq')}"
        if event_type == "tool_call":
            open_text_part = None
            message_id = as_text(body.get("call_id")) or event_key
            part = {"type": "tool-call", "toolCallId": message_id}
            for member in ("name", "args", "status", "result"):
                if member in body:
                    part[member] = body[member]
            if message_id in messages:
                earlier_part = as_dict(messages[message_id].value)["content"][0]
                earlier_part.update(part)
                continue
        elif event_type in ("assistant", "thinking"):
            holders = [body, *as_list(dig(body, "message", "content"))]
            text = "".join(as_text(dig(holder, "text")) or "" for holder in holders)
            part_type = "text" if event_type == "assistant" else "reasoning"
            if open_text_part and open_text_part["type"] == part_type:
                open_text_part["text"] += text
                continue
            message_id = event_key
            part = {"type": part_type, "text": text}
            open_text_part = part
        else:
            continue
        value = {
            "role": "assistant",
            "content": [part],
            "created_at": event.get("created_at"),
            "modelType": run.get("model"),
        }
        source = Source(index.path, _EVENTS, event_key)
        messages[message_id] = StoredMessage(message_id, value, source)
    return list(messages.values())


def index_texts(index: Database) -> Iterator[tuple[Source, str | None, bytes]]:
    """Yields the source, chat id and text of each run's result and each event in an `index.db`.

    The `agents` table is left out, because it holds secret keys.
    """
    chat_ids_by_run = {}
    for run in index.records(_RUNS):
        run_id = run.get("run_id")
        chat_id = as_text(run.get("agent_id"))
        chat_ids_by_run[run_id] = chat_id
        if text := as_text(run.get("result")):
            yield Source(index.path, _RUNS, str(run_id)), chat_id, to_bytes(text)
    for event in index.records(_EVENTS):
        if text := as_text(event.get("payload_json")):
            source = Source(index.path, _EVENTS, f"{event.get('run_id')}:{event.get('seq')}")
            yield source, chat_ids_by_run.get(event.get("run_id")), to_bytes(text)
