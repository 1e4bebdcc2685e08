"""Situations that the tests of `import` share."""

import hashlib

from cursorkit.sample import builder as made
from cursorkit.sample.builder import put
from tests.support import value

WINDOWS_APP = r"C:\Dev\My App"


def bring(run, source, shop, *arguments):
    return run.json("import", source, "--map", f"{WINDOWS_APP}={shop}", "--yes", *arguments)


def blob(data):
    digest = hashlib.sha256(data)
    return f"agentKv:blob:{digest.hexdigest()}", b"\x0a\x20" + digest.digest()


def continue_chat(database, chat, text, time):
    record = value(database, f"composerData:{chat}")
    record["fullConversationHeadersOnly"].append({"bubbleId": text, "type": 1})
    record["lastUpdatedAt"] += time
    put(
        database,
        "cursorDiskKV",
        {f"composerData:{chat}": record, f"bubbleId:{chat}:{text}": made.user(text)},
    )
