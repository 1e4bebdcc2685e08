"""Records a file's texts in each of Cursor's forms, with none of cursorkit's code."""

import base64
import difflib
import hashlib
import json
import os
import re
from datetime import UTC, datetime

from fixtures.loader import field
from tests.format.agent_data import Blobs, call, write_store
from tests.homes import APP, Home, header, write
from tests.support import md5

FOLDER = "/srv/work/app"
PATH = f"{FOLDER}/a.txt"
START = 1_790_000_000_000


def sha(text):
    return hashlib.sha256(text if isinstance(text, bytes) else text.encode()).hexdigest()


def iso(second):
    return datetime.fromtimestamp(START // 1000 + second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def link(path):
    return {"$mid": 1, "path": path, "scheme": "file"}


def lines(text):
    return re.split("\r\n|\n", text)


def changes(old, new):
    matcher = difflib.SequenceMatcher(None, lines(old), lines(new))
    for kind, start, end, first, last in matcher.get_opcodes():
        if kind != "equal":
            yield start + 1, end + 1, lines(new)[first:last]


def hunk(start, end, modified):
    return {
        "original": {"startLineNumber": start, "endLineNumberExclusive": end},
        "modified": modified,
    }


def hunks(old, new):
    return [hunk(*each) for each in changes(old, new)]


def edit_step(path, before, after, **others):
    return call(12, field(1, path), field(1, field(6, before), field(7, after)), **others)


def delete_step(path, text, **others):
    return call(3, field(1, path), field(1, field(4, text)), **others)


def binary(step):
    """The call within a step, as a message holds it."""
    start = next(n for n in range(1, 6) if step[n] < 0x80) + 1
    return base64.b64encode(step[start:]).decode()


class Chat:
    """An editor's chat. Each message comes ten seconds after the last."""

    def __init__(self, data, chat_id, second, workspace_id):
        self.data, self.id, self.second, self._workspace_id = data, chat_id, second, workspace_id
        self.rows = {}
        self.record = {"_v": 10, "composerId": chat_id, "name": "Tidy", "createdAt": START}
        self.record |= {"fullConversationHeadersOnly": [], "originalFileStates": {}}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.data.put({f"composerData:{self.id}": self.record, **self.rows})
        self.data.headers(header(self.id, self._workspace_id))

    def message(self, kind=2, **members):
        listed = self.record["fullConversationHeadersOnly"]
        listed.append({"bubbleId": f"m{len(listed)}", "type": kind})
        self.second += 10
        name = listed[-1]["bubbleId"]
        self.rows[f"bubbleId:{self.id}:{name}"] = {
            **listed[-1],
            "createdAt": iso(self.second),
            **members,
        }
        return name

    def prompt(self, text="Go on", **members):
        return self.message(1, text=text, **members)

    def tool(self, name, params, result=None, **members):
        stored = {"name": name, "status": "completed", "params": json.dumps(params)}
        stored |= {"toolCallId": f"{self.id}-{self.second}", "result": json.dumps(result or {})}
        return self.message(toolFormerData=stored | members)

    def content(self, text):
        self.rows[key := f"composer.content.{sha(text)}"] = text
        return key

    def edit(self, before, after, path=PATH, **members):
        result = {"beforeContentId": self.content(before), "afterContentId": self.content(after)}
        return self.tool("edit_file_v2", {"relativeWorkspacePath": path}, result, **members)

    def read(self, text, path=PATH, **result):
        result = {"contents": text, "totalLinesInFile": len(lines(text))} | result
        return self.tool("read_file_v2", {"targetFile": path}, result)

    def base(self, text, path=PATH, *, inline=False, **members):
        key = f"ofsContent:{self.id}:file://{path}"
        state = {"content": text} if inline else {"contentKey": key}
        self.record["originalFileStates"][f"file://{path}"] = state | members
        if not inline and text is not None:
            self.rows[key] = text

    def checkpoint(self, diff, path=PATH, **members):
        name, entry = f"k{self.second}", {"uri": link(path), "originalModelDiffWrtV0": diff}
        self.rows[f"checkpointId:{self.id}:{name}"] = {"files": [entry]} | members
        return self.prompt(checkpointId=name)

    def code_block(self, before, after, status="accepted", path=PATH):
        name = self.tool("search_replace", {"file_path": path, "new_string": "a fragment"})
        blocks = self.record.setdefault("codeBlockData", {}).setdefault(f"file://{path}", {})
        blocks[name] = {"bubbleId": name, "diffId": name, "status": status}
        diffs = {"originalModelDiffWrtV0": before, "newModelDiffWrtV0": after}
        self.rows[f"codeBlockDiff:{self.id}:{name}"] = diffs


class Data(Home):
    def __init__(self, root):
        super().__init__(root)
        self.workspace()

    def chat(self, chat_id="c1", second=0, workspace_id=APP):
        return Chat(self, chat_id, second, workspace_id)

    def cli(self, blobs, *state, folder=FOLDER):
        directory = self.root / ".cursor/chats" / md5(folder) / "talk"
        write_store(directory, blobs, b"".join(state))
        write(directory / "meta.json", {"cwd": folder, "createdAtMs": START})

    def steps(self, *steps):
        blobs = Blobs()
        self.cli(blobs, field(8, blobs.turn("Go on", *steps)))

    def history(self, texts, path=PATH):
        """`texts` are by the second in which they were saved."""
        directory = self.data / "User/History" / md5(path)[:8]
        entries = [{"id": f"{n:04}.txt", "timestamp": START + n * 1000} for n in texts]
        write(directory / "entries.json", {"resource": f"file://{path}", "entries": entries})
        for second, text in texts.items():
            write(directory / f"{second:04}.txt", text)
        return directory

    def unsaved(self, text, second, uri=f"file://{PATH}"):
        name = self.data / "Backups" / f"w{second}" / uri.partition(":")[0] / "-1a2b"
        file = write(name, f'{uri} {{"mtime":1,"typeId":""}}\n{text}')
        os.utime(file, (0, START / 1000 + second))

    def checkpoint_folder(self, before, after, second, path=PATH, keeper="commits", **members):
        folder = self.data / f"User/globalStorage/anysphere.cursor-{keeper}/checkpoints/r{second}"
        about = {"startTrackingDateUnixMilliseconds": START + second * 1000}
        write(
            folder / "metadata.json", about | {"requestFiles": [{"fileUuid": "f", "fsPath": path}]}
        )
        write(folder / "files/f", before)
        diff = [
            {
                "originalStartLineNumberOneIndexed": start,
                "originalEndLineNumberExclusiveOneIndexed": end,
                **({"addedLines": added} if added else {}),
            }
            for start, end, added in changes(before, after)
        ]
        about = {
            "fsPath": path,
            "numLines": len(lines(after)),
            "fileSizeBytes": len(after.encode()),
        }
        write(folder / "diffs/f", about | {"diffChanges": diff} | members)
        return folder
