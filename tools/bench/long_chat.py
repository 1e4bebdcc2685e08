"""The rows of one long agent chat, produced a turn at a time, with all of Cursor's bulk."""

import base64
import hashlib
import random
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cursorkit.format import keys
from cursorkit.paths.location import Location, Platform
from cursorkit.sample.builder import iso_time
from cursorkit.text.jsontext import Json, dumps
from fixtures.loader import field as proto
from tools.bench.filler import Filler

TURN_LENGTH = 16
BULK_PER_TURN = 12.5
"""How many draws from the long tail of sizes a full turn amounts to."""

_PAGE_LENGTH = 100
_READS = (2, 4, 8, 12)
_FILES = ("main.py", "src/models.py", "src/api/routes.ts", "docs/read me.md", "src/größe.py")
_EMPTY_LISTS = (
    "approximateLintErrors lints codebaseContextChunks commits pullRequests attachedCodeChunks "
    "assistantSuggestedDiffs gitDiffs interpreterResults images attachedFolders attachedFoldersNew "
    "userResponsesToSuggestedCodeBlocks suggestedCodeBlocks diffsForCompressingFiles relevantFiles "
    "toolResults notepads capabilities multiFileLinterErrors diffHistories recentLocationsHistory "
    "recentlyViewedFiles fileDiffTrajectories docsReferences webReferences aiWebSearchResults "
    "attachedFoldersListDirResults humanChanges summarizedComposers cursorRules contextPieces "
    "editTrailContexts allThinkingBlocks diffsSinceLastApply deletedFiles supportedTools todos "
    "attachedFileCodeChunksMetadataOnly consoleLogs uiElementPicked knowledgeItems externalLinks "
    "documentationSelections projectLayouts capabilityContexts"
)
_FLAGS = (
    "isAgentic existedSubsequentTerminalCommand existedPreviousTerminalCommand useWeb isRefunded "
    "attachedHumanChanges isQuickSearchQuery"
)
_STAGES = (
    "mutate-request start-submit-chat before-submit-chat chat-stream-finished before-apply "
    "after-apply accept-all-edits composer-done process-stream add-pending-action"
)
_CONTEXT = (
    "notepads composers quotes selectedCommits selectedPullRequests selectedImages selections "
    "folderSelections terminalFiles terminalSelections selectedDocs externalLinks cursorRules"
)
_UNUSED_MEMBERS = dumps(
    {
        **{name: [] for name in _EMPTY_LISTS.split()},
        **dict.fromkeys(_FLAGS.split(), False),
        "capabilityStatuses": {name: [] for name in _STAGES.split()},
        "tokenCount": {"inputTokens": 0, "outputTokens": 0},
        "unifiedMode": 2,
    }
)[1:-1].encode()
# Stands for the bulk of a value, which is put in afterwards, already escaped.
_BULK = "@bulk@"

StoredRow = tuple[str, bytes]


def new_id(chance: random.Random) -> str:
    return str(uuid.UUID(int=chance.getrandbits(128), version=4))


def _encode(value: Json, bulk: bytes = b"") -> bytes:
    return dumps(value).encode().replace(_BULK.encode(), bulk)


@dataclass
class LongChat:
    header: dict[str, Json]
    folder: Location
    platform: Platform
    length: int
    is_paged: bool
    chance: random.Random
    filler: Filler
    bulk_size: Callable[[], int]
    planted: dict[int, str] = field(default_factory=dict)
    """Text to put in the message at each position."""
    _listing: list[Json] = field(default_factory=list)
    _originals: dict[str, Json] = field(default_factory=dict)
    _state: bytes = b""
    _code_blocks: dict[str, Json] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return str(self.header["composerId"])

    @property
    def remaining(self) -> int:
        return self.length - len(self._listing)

    def turn(self) -> Iterator[StoredRow]:
        """The next prompt and its answers. The first turn and the last also save the record."""
        is_first = not self._listing
        file = self.folder.join(*self.chance.choice(_FILES).split("/"))
        steps = min(TURN_LENGTH, self.remaining)
        for step in range(steps):
            yield self._message(step, file)
        yield from self._review_state(file)
        yield from self._blobs(steps, file)
        if is_first or not self.remaining:
            yield from self._record()

    def _message(self, step: int, file: Location) -> StoredRow:
        position, message_id = len(self._listing), new_id(self.chance)
        self._listing.append({"bubbleId": message_id, "type": 2 if step else 1})
        members, bulk = self._content(step, file, self.planted.get(position, ""))
        time = iso_time(self.header["createdAt"] + position * 4000)
        value = _encode({**self._listing[-1], "createdAt": time, "text": "", **members}, bulk)
        key = keys.MESSAGE.key(self.id, message_id)
        return key, b'{"_v":3,%b,%b' % (_UNUSED_MEMBERS, value[1:])

    def _content(self, step: int, file: Location, planted: str) -> tuple[dict[str, Json], bytes]:
        filler, path = self.filler, file.fs_path(self.platform)
        text = f"{filler.prose(self.chance.randrange(5, 60))} {planted}".rstrip()
        if step == 0:
            context: dict[str, Json] = {name: [] for name in _CONTEXT.split()}
            context["fileSelections"] = [{"uri": file.uri_object(self.platform)}]
            context["mentions"] = {"fileSelections": {file.uri(): []}}
            rich = {"root": {"children": [{"children": [{"type": "text", "text": text}]}]}}
            return {"text": text, "richText": dumps(rich), "context": context}, b""
        if step in (1, 7):
            return {"capabilityType": 30, "thinking": {"text": text, "signature": ""}}, b""
        if step in _READS:
            result = {"contents": f"{_BULK}{planted}", "path": path}
            call = self._tool("read_file_v2", {"targetFile": path}, result)
            return call, filler.code(self.bulk_size(), 2)
        if step in (5, 13):
            command = f"cd {self.folder.fs_path(self.platform)} && pytest -k {text.split()[1]}"
            result = {"output": f"{_BULK}{planted}", "exitCode": "0"}
            return self._tool("run_terminal_cmd", {"command": command}, result), filler.code(600, 2)
        if step == 10:
            call = self._tool("edit_file_v2", {"relativeWorkspacePath": path}, {"note": text})
            block = {"uri": file.uri_object(self.platform), "content": _BULK}
            return {**call, "codeBlocks": [block]}, filler.code(900, 1)
        return {"text": text, "modelInfo": {"modelName": "default"}}, b""

    def _tool(self, name: str, params: Json, result: Json) -> dict[str, Json]:
        call = {"toolCallId": new_id(self.chance), "status": "completed", "name": name}
        call |= {"rawArgs": dumps(params), "params": dumps(params), "result": dumps(result)}
        return {"capabilityType": 15, "toolFormerData": call}

    def _review_state(self, file: Location) -> Iterator[StoredRow]:
        if file.uri() not in self._originals:
            key = keys.ORIGINAL_FILE.key(self.id, file.uri())
            self._originals[file.uri()] = {"contentKey": key}
            yield key, self.filler.code(self.bulk_size() * 2 // 5)
        change = {"original": {"startLineNumber": 1}, "modified": [_BULK]}
        entry = {"uri": file.uri_object(self.platform), "originalModelDiffWrtV0": [change]}
        checkpoint = {"files": [entry], "nonExistentFiles": [], "newlyCreatedFolders": []}
        blocks = self._code_blocks.setdefault(file.uri(), {})
        for name in (new_id(self.chance) for _ in range(12)):
            blocks[name] = {"diffId": name, "status": "accepted", "uri": entry["uri"]}
        bulk = self.filler.code(self.bulk_size() * 6 // 5, 1)
        yield f"checkpointId:{self.id}:{new_id(self.chance)}", _encode(checkpoint, bulk)

    def _blobs(self, steps: int, file: Location) -> Iterator[StoredRow]:
        """What the model saw, and the turn with its steps. The record's state cites them all."""
        stored: dict[bytes, bytes] = {}

        def blob(data: bytes) -> bytes:
            stored[digest := hashlib.sha256(data).digest()] = data
            return digest

        turn = proto(1, blob(proto(1, self.filler.prose(20)) + proto(2, new_id(self.chance))))
        for step in range(steps):
            seen = {"role": "tool" if step else "user", "id": new_id(self.chance), "content": _BULK}
            size = self.bulk_size() if step in _READS else 200
            self._state += proto(1, blob(_encode(seen, self.filler.code(size, 1))))
            if step in _READS:
                result = proto(2, proto(1, proto(1, self.filler.code(self.bulk_size() * 3 // 4))))
                turn += proto(2, blob(proto(2, proto(8, proto(1, proto(1, file.path)), result))))
        self._state += proto(8, blob(proto(1, turn)))
        yield from ((keys.BLOB.key(digest.hex()), data) for digest, data in stored.items())

    def _record(self) -> Iterator[StoredRow]:
        listing = self._listing
        record = {"_v": 16 if self.is_paged else 9, **self.header, "conversationMap": {}}
        record |= {"originalFileStates": self._originals, "codeBlockData": self._code_blocks}
        record["conversationState"] = "~" + base64.b64encode(self._state).decode()
        record["fullConversationHeadersOnly"] = [] if self.is_paged else listing
        if self.is_paged:
            starts = range(0, len(listing), _PAGE_LENGTH)
            record["headerLog"] = {"chunkCount": len(starts), "count": len(listing)}
            last = self.header["createdAt"] + len(listing) * 4000
            record["conversationCheckpointLastUpdatedAt"] = last
            for number, start in enumerate(starts):
                page = listing[start : start + _PAGE_LENGTH]
                yield keys.MESSAGE_PAGE.key(self.id, f"{number:06}"), _encode(page)
        yield keys.RECORD.key(self.id), _encode(record)
