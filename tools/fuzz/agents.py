"""Fuzz targets for the readers of an agent's state and of transcripts."""

import hashlib
import io
import json
import re
from contextlib import closing, suppress
from pathlib import Path

import apsw

from cursorkit.chats.actions import paired_actions
from cursorkit.chats.shown import dialogue_of
from cursorkit.format.blobs.agent_state import AgentState
from cursorkit.format.blobs.fetching import BlobSource
from cursorkit.format.messages.parsing import parse_message, with_named_results
from cursorkit.format.messages.totals import MessageTotals
from cursorkit.format.model import NotUnderstood, Source, StoredMessage
from cursorkit.format.stores.transcripts import json_messages, plain_messages
from cursorkit.sqlite.database import Database
from cursorkit.text.jsontext import BadJsonError
from fixtures.loader import FACTS, field
from tests.format.agent_data import call, reply, shell

SOURCE = Source(Path("fuzzed"))
SEPARATOR = b"<<blob>>"


def _placeholder(number):
    """Stands for the hash of that blob, which a fuzzer could not guess."""
    return b"#" * 31 + bytes([number])


def _consume(stored):
    stored = list(stored)
    survey = MessageTotals().add(stored)
    values = [each.value for each in stored if not isinstance(each.value, NotUnderstood)]
    messages = list(with_named_results(parse_message(each, "", None, SOURCE) for each in values))
    assert survey.messages + survey.gaps == len(messages)
    paired_actions(zip(messages, values, strict=True))
    list(dialogue_of(messages))


def fuzz_states(data):
    digests = {}
    with closing(apsw.Connection(":memory:")) as connection:
        connection.execute("CREATE TABLE blobs (id TEXT PRIMARY KEY, data BLOB)")
        for number, blob in enumerate(data.split(SEPARATOR)[:40]):
            blob = re.sub(rb"(?s)#{31}.", lambda match: digests.get(match[0], match[0]), blob)
            digests[_placeholder(number)] = digest = hashlib.sha256(blob).digest()
            connection.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (digest.hex(), blob))
        state = AgentState.at(digest, BlobSource(Database(connection, SOURCE.file), "blobs"))
        state.times(), state.workspaces()
        _consume(state.messages())
        for name in state.subagents():
            with suppress(BadJsonError):
                _consume(state.subagent(name).messages())


def state_seeds():
    cite = _placeholder
    part = {"type": "tool-call", "toolCallId": "t", "toolName": "Shell", "args": {"command": "ls"}}
    blobs = [
        field(1, "Go"),
        shell("make", 1, call_id="t", started=1_790_000_000_000),
        call(19, field(2, "Explore"), field(1, field(1, reply("Found")))),
        field(2, field(34, field(1, cite(1)))),
        field(1, field(1, cite(0)), *(field(2, cite(n)) for n in (1, 2, 3))),
        field(2, field(1, cite(0)), field(2, cite(0))),
        json.dumps({"role": "user", "content": "<user_query>Go</user_query>"}).encode(),
        json.dumps({"role": "assistant", "content": [part]}).encode(),
        field(1, cite(6)) + field(4, cite(7)),
    ]
    turns = field(8, cite(4)) + field(8, cite(5)) + field(14, field(2, 1_790_000_000_000))
    context = field(1, cite(6)) + field(1, cite(7)) + field(13, cite(8))
    child = field(16, field(1, "kid"), field(2, field(1, turns)))
    return [SEPARATOR.join([*blobs, root]) for root in (turns, context, turns + context + child)]


def fuzz_transcripts(data):
    for parse in (json_messages, plain_messages):
        lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace")
        _consume(StoredMessage(None, value, SOURCE) for value in parse(lines))


def transcript_seeds():
    names = ("prompt-times", "redacted-and-failed", "plain-transcript")
    texts = ((FACTS / f"{name}.sql").read_bytes() for name in names)
    parts = [
        {"type": "tool_use", "id": "t", "input": {}},
        {"type": "tool_result", "tool_use_id": "t"},
    ]
    calls = json.dumps({"role": "user", "_v": 3, "error": {"a": 1}, "message": {"content": parts}})
    return [*(re.split(rb"-- file: .*\n", text)[-1] for text in texts), calls.encode()]
