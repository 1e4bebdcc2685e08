"""Builds a chat that has every kind of part, and finds those parts again from outside."""

import json
from pathlib import Path

from cursorkit.sample import builder as said
from tests.homes import put, write
from tests.rich import chat_rows, give_blobs
from tests.support import cursor_id, link, md5, slug_directory, value

PINS, REGISTRY = "cursor/pinnedComposers", "composer.planRegistry"
EVERY_PART = {
    *("messages", "blobs", "image", "plan", "canvas", "draft", "pin", "pending edit"),
    *("transcript", "command-line store", "subagent", "checkpoint folder"),
}


def pin(workspace, *chats):
    put(workspace.database, {PINS: list(chats)}, "ItemTable")


def pins(sample, folder):
    database = sample.storage / cursor_id(folder) / "state.vscdb"
    return (database.exists() and value(database, PINS, "ItemTable")) or []


def add_plan(sample, name, author, *citers):
    file = write(sample.home / f".cursor/plans/{name}.plan.md", f"The plan {name}")
    entry = {"id": name, "createdBy": author, "referencedBy": list(citers), "uri": link(file)}
    registry = value(sample.database, REGISTRY, "ItemTable") or {}
    put(sample.database, {REGISTRY: registry | {name: entry}}, "ItemTable")
    return file


def _checkpoint_copy(sample, name):
    return sample.database.parent / f"anysphere.cursor-commits/checkpoints/ask-{name}/files/f1"


def whole_chat(sample, folder, name="whole"):
    workspace = sample.open(folder)
    image = write(workspace.directory / f"images/{name}.png", f"The image of {name}")
    canvases = slug_directory(sample.home, folder) / "canvases"
    canvas = write(canvases / f"{name}.canvas.tsx", f"The canvas of {name}")
    write(canvases / f"{name}.canvas.data.json", {"state": name})
    write(_checkpoint_copy(sample, name), f"The file before {name}")
    attachments = {"selectedImages": [{"path": str(image)}]}
    messages = [
        said.user(f"Words of {name}") | {"context": attachments, "requestId": f"ask-{name}"},
        {
            "type": 2,
            "toolFormerData": {"name": "write", "params": json.dumps({"path": str(canvas)})},
        },
    ]
    helper = f"{name}-helper"
    sample.chat(workspace, f"Chat {name}", messages, chat_id=name, subagentComposerIds=[helper])
    sample.chat(
        workspace,
        "Helper",
        [said.user(f"The task from {name}")],
        chat_id=helper,
        indexed=False,
        subagentInfo={"parentComposerId": name},
    )
    give_blobs(sample.database, name, f"{name}-subject")
    edit = {"uri": link(folder / "main.py"), "composerMetadata": {"composerId": name}}
    draft = {"text": f"Unsent words of {name}"}
    put(
        sample.database, {f"inlineDiff:{workspace.id}:{name}": edit, f"composerDraft:{name}": draft}
    )
    pin(workspace, *pins(sample, folder), name)
    add_plan(sample, name, name)
    sample.transcript(workspace, name, f"Words of {name}")
    sample.cli_chat(workspace.location, name, f"Said to {name} in the terminal")
    return workspace


def parts_found(sample, folder, chat="whole", name="whole"):
    """Returns the kinds of part that Cursor would find for `chat`, which was built as `name`."""
    stored = {key: cells[0] for key, cells in chat_rows(sample.database).items()}
    messages = [json.loads(each) for key, each in stored.items() if f"bubbleId:{chat}:" in key]
    record = json.loads(stored.get(f"composerData:{chat}") or "{}")
    images = [
        each["context"]["selectedImages"][0]["path"] for each in messages if "context" in each
    ]
    registry = value(sample.database, REGISTRY, "ItemTable") or {}
    plan = registry.get(name, {})
    edits = (each for key, each in stored.items() if f"inlineDiff:{cursor_id(folder)}:" in key)
    project = slug_directory(sample.home, folder)
    blobs = b"".join(each for each in stored.values() if isinstance(each, bytes))
    checks = {
        "messages": len(messages) == 2,
        "blobs": f"About {name}-subject".encode() in blobs and b"You are a coding agent" in blobs,
        "image": any(_holds(Path(each), f"The image of {name}") for each in images),
        "plan": chat in [plan.get("createdBy"), *plan.get("referencedBy", ())]
        and _holds(sample.home / f".cursor/plans/{name}.plan.md", f"The plan {name}")
        and plan["uri"]["path"] == link(sample.home / f".cursor/plans/{name}.plan.md")["path"],
        "canvas": _holds(project / f"canvases/{name}.canvas.tsx", f"The canvas of {name}")
        and (project / f"canvases/{name}.canvas.data.json").exists(),
        "draft": f"Unsent words of {name}" in stored.get(f"composerDraft:{chat}", ""),
        "pin": chat in pins(sample, folder),
        "pending edit": any(json.loads(e)["composerMetadata"]["composerId"] == chat for e in edits),
        "transcript": (project / f"agent-transcripts/{chat}/{chat}.jsonl").exists(),
        "command-line store": (sample.home / f".cursor/chats/{md5(folder)}/{chat}").exists(),
        "checkpoint folder": _holds(_checkpoint_copy(sample, name), f"The file before {name}"),
        "subagent": any(
            f"The task from {name}" in stored.get(f"bubbleId:{each}:m0", "")
            for each in record.get("subagentComposerIds", ())
        ),
    }
    return {kind for kind, is_found in checks.items() if is_found}


def _holds(file, text):
    return file.is_file() and file.read_text() == text
