"""Random edits, recorded in each source's form, all come back: in order, and byte for byte."""

import json
import os
import tempfile
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cursorkit
from fixtures.loader import field
from tests.commands.files.recording import (
    PATH,
    START,
    Data,
    binary,
    delete_step,
    edit_step,
    hunks,
    lines,
    link,
    sha,
)
from tests.format.agent_data import Blobs, call

LINES = st.lists(
    st.sampled_from(["", "a", "b", "  größe", "日本\u2028🎉", '\\"\t', "@@ -1"]), max_size=4
)
EDITS = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3), LINES), min_size=2, max_size=5)


def edited(edits, ending):
    """Each text once, and none on one line, which would not tell its line endings."""
    current, texts = ["first", "second", ""], []
    for start, length, added in [(0, 0, []), *edits]:
        current[start : start + length] = added
        if len(current) > 1 and ending.join(current) not in texts:
            texts.append(ending.join(current))
    return texts if len(texts) > 1 else [*texts, "last" + ending]


def hashed_edits(data, texts):
    with data.chat() as chat:
        for before, after in pairwise(texts):
            chat.edit(before, after)


def inline_edits(data, texts):
    with data.chat() as chat:
        for before, after in pairwise(texts):
            result = {"contentsBeforeEdit": before, "contentsAfterEdit": after}
            chat.tool("edit_file_v2", {"relativeWorkspacePath": "a.txt"}, result)


def encoded_edits(data, texts):
    with data.chat() as chat:
        for before, after in pairwise(texts):
            encoded = binary(edit_step(PATH, before, after))
            chat.tool("edit_file_v2", {}, toolCallBinary=encoded)


def writes(data, texts):
    with data.chat() as chat:
        for text in texts:
            chat.tool("write", {"file_path": PATH, "contents": text})


def deletions(data, texts):
    with data.chat() as chat:
        for text in texts:
            chat.tool("delete_file", {"path": PATH}, toolCallBinary=binary(delete_step(PATH, text)))


def reads(data, texts):
    with data.chat() as chat:
        for text in texts:
            chat.read(text)


def base_texts(data, texts):
    for number, text in enumerate(texts):
        with data.chat(f"c{number}", second=100 * number) as chat:
            chat.base(text, inline=number % 2, firstEditBubbleId=chat.prompt())


def checkpoints(data, texts):
    with data.chat() as chat:
        chat.base(texts[0])
        for text in texts:
            chat.checkpoint(hunks(texts[0], text))


def diffs_under_review(data, texts):
    with data.chat() as chat:
        chat.base(texts[0], firstEditBubbleId=chat.prompt())
        for text in texts[1:]:
            diffs = {"originalTextDiffWrtV0": [], "newTextDiffWrtV0": hunks(texts[0], text)}
            chat.checkpoint([], activeInlineDiffs=[{"uri": link(PATH), **diffs}])


def code_blocks(data, texts):
    with data.chat() as chat:
        chat.base(texts[0], inline=True)
        for before, after in pairwise(texts):
            chat.code_block(hunks(texts[0], before), hunks(texts[0], after))


def pending_edits(data, texts):
    for number, text in enumerate(texts):
        edit = {"uri": link(PATH), "originalTextLines": lines(text), "createdAt": START + number}
        data.put({f"inlineDiff:w:{number}": edit | {"composerMetadata": {"composerId": "gone"}}})


def steps(data, texts):
    data.steps(*(edit_step(PATH, before, after) for before, after in pairwise(texts)))


def reads_in_blobs(data, texts):
    blobs = Blobs()
    results = (field(1, field(10, blobs.add(t.encode())), field(4, len(lines(t)))) for t in texts)
    turn = blobs.turn("Read", *(call(8, field(1, PATH), result) for result in results))
    data.cli(blobs, field(8, turn))


def tool_messages(data, texts):
    blobs = Blobs()
    context = [blobs.said("user", "Go on")]
    for number, (before, after) in enumerate(pairwise(texts)):
        part = {"toolCallId": f"t{number}", "toolName": "StrReplace"}
        arguments = {"path": PATH, "new_string": "a fragment"}
        context.append(blobs.said("assistant", [part | {"type": "tool-call", "args": arguments}]))
        success = {"path": PATH, "beforeFullFileContent": before, "afterFullFileContent": after}
        answer = {"role": "tool", "content": [part | {"type": "tool-result", "result": "Done"}]}
        stated = {"cursor": {"highLevelToolCallResult": {"output": {"success": success}}}}
        context.append(blobs.add(json.dumps(answer | {"providerOptions": stated}).encode()))
    data.cli(blobs, *(field(1, digest) for digest in context))


def leftover_steps(data, texts):
    for number, (before, after) in enumerate(pairwise(texts)):
        step = edit_step(PATH, before, after, started=START + number)
        data.put({f"agentKv:blob:{sha(step)}": step.hex() if number % 2 else step})


def checkpoint_folders(data, texts):
    for number, (before, after) in enumerate(pairwise(texts)):
        data.checkpoint_folder(before, after, number, keeper=("commits", "retrieval")[number % 2])


def local_history(data, texts):
    data.history(dict(enumerate(texts)))


def unsaved_editors(data, texts):
    for number, text in enumerate(texts):
        data.unsaved(text, number)


FORMS = [
    *(hashed_edits, inline_edits, encoded_edits, writes, deletions, reads, base_texts),
    *(checkpoints, diffs_under_review, code_blocks, pending_edits, steps, reads_in_blobs),
    *(tool_messages, leftover_steps, checkpoint_folders, local_history, unsaved_editors),
]


@pytest.mark.parametrize("record", FORMS)
@settings(max_examples=int(os.environ.get("CURSORKIT_FILE_EXAMPLES", 4)))
@given(edits=EDITS, ending=st.sampled_from(["\n", "\r\n"]))
def test_every_version_comes_back(record, edits, ending):
    texts = edited(edits, "\n" if record is pending_edits else ending)
    with tempfile.TemporaryDirectory() as directory:
        data = Data(Path(directory, "home"))
        record(data, texts)
        with cursorkit.open_data(data.root) as profile:
            found = cursorkit.list_file_versions(profile, PATH).versions
            assert [each.sha256 for each in found] == [sha(text) for text in reversed(texts)]
            for text, version in zip(texts, [*(e.id for e in found[:0:-1]), "newest"], strict=True):
                file = Path(directory, sha(text))
                cursorkit.restore_files(profile, PATH, file, version=version)
                assert file.read_bytes() == text.encode()
