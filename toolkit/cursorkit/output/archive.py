"""What `archive` prints."""

from collections import Counter
from collections.abc import Iterator

from cursorkit.commands.archive import Archived, HeldSecret
from cursorkit.output.text import one_line, with_tilde
from cursorkit.text.wording import command_line, count, size, some


def render_secrets(secrets: list[HeldSecret]) -> Iterator[str]:
    if not secrets:
        yield "No secret was recognised in these chats. Images are not searched."
        return
    kinds = Counter(each.kind for each in secrets)
    chats = sorted({chat[:8] for each in secrets for chat in each.conversations})
    where = f", in {count(len(chats), 'chat')} ({some(chats)})" if chats else ""
    named = some((f"{number} {kind}" for kind, number in kinds.most_common()), 6)
    yield one_line(f"These chats hold {count(len(secrets), 'secret')}: {named}{where}.")
    yield "Whoever gets the file can read them. --redact masks them."


def render_others(file: str, chat_ids: list[str]) -> Iterator[str]:
    yield one_line(
        f"{file} also keeps {count(len(chat_ids), 'chat')} from earlier runs, or earlier versions "
        f"({some(each[:8] for each in chat_ids)}). To hand over only these, name a new file."
    )


def render_archived(result: Archived) -> Iterator[str]:
    return (one_line(with_tilde(line)) for line in _lines(result))


def _lines(result: Archived) -> Iterator[str]:
    numbers = {
        "new": len(result.added),
        "updated": len(result.updated),
        "unchanged": result.unchanged,
    }
    changes = ", ".join(f"{number:,} {what}" for what, number in numbers.items() if number)
    holds = f"{count(result.conversations, 'chat')} ({size(result.bytes)})"
    if result.added or result.updated:
        yield f"Archived: {changes}. {result.path} holds {holds}."
    elif result.other_parts:
        parts = count(result.other_parts, "blob or file", "blobs and files")
        yield f"Archived: {parts}, and no new chat. {result.path} holds {holds}."
    else:
        yield f"Nothing is new. {result.path} holds {holds}."
    if versions := [each[:8] for each in result.earlier_versions.values()]:
        yield (
            f"Cut short or rewritten since the last run: {count(len(versions), 'chat')}. "
            f"The earlier text is kept as {some(versions)}."
        )
    if result.redacted:
        yield "The secrets that cursorkit recognises are masked, and a second search found none."
    if chats := [each[:8] for each in result.may_not_continue]:
        yield (
            f"{count(len(chats), 'chat')} ({some(chats)}) can be read, but may not continue: "
            "what could not be masked without breaking its hash was left out."
        )
    if result.added and not (result.updated or result.unchanged):
        yield f"To read it: {command_line('chats', '--data', result.path)}"
        yield f"To bring chats back: {command_line('import', result.path)}"
