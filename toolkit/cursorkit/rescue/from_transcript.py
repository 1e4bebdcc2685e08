"""Turns a chat's transcript into messages: for the gaps in its list, and past the list's end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cursorkit.format.messages import rebuilt
from cursorkit.format.messages.parsing import parse_message
from cursorkit.format.messages.rebuilt import PlainMessage
from cursorkit.format.messages.records import message_id
from cursorkit.format.model import Message, NotUnderstood
from cursorkit.format.stores.transcripts import read_transcript
from cursorkit.text.jsontext import Json

Turn = list[PlainMessage]
"""A prompt, and then the answers to it."""
ReadSurvivor = Callable[[str], Message | None]
"""Returns the message with an id, or None if no source has that message."""


@dataclass(frozen=True)
class RebuiltText:
    """Holds the messages that a transcript gives a chat."""

    file: Path
    fills: list[PlainMessage]
    """These have the ids of messages that the chat lists and has lost."""
    later: list[PlainMessage]
    """These have new ids, and go after all that the chat lists."""
    is_another_branch: bool = False
    """The transcript went on from another prompt than the chat, so nothing is taken from it."""


def text_from_transcript(
    file: Path, entries: Sequence[Json], read_survivor: ReadSurvivor, *, adds_later: bool
) -> RebuiltText | None:
    """Returns what a transcript can add to a chat with these list entries, or None for nothing.

    A transcript has no message ids, so it is matched with the list turn by turn, from the start.
    If a surviving prompt differs from the transcript's, the two don't line up, and nothing is
    added. `adds_later` also takes the turns that the transcript has past the end of the list.
    """
    turns = _read_turns(file)
    messages = {name: read_survivor(name) for name in map(message_id, entries) if name}
    slots = _slots_by_turn(entries, messages)
    survivors = {name: message.text if message else None for name, message in messages.items()}
    pairs = list(zip(slots, turns, strict=False))
    for names, turn in pairs:
        prompt = survivors[names[0]]
        if prompt is not None and not rebuilt.is_same_text(prompt, turn[0].text):
            return RebuiltText(file, [], [], is_another_branch=True)
    fills = [message for names, turn in pairs for message in _fill(names, turn, survivors)]
    later: list[PlainMessage] = []
    if adds_later:
        ends_with_prompt = 0 < len(slots) <= len(turns) and len(slots[-1]) == 1
        if ends_with_prompt:
            later += turns[len(slots) - 1][1:]
        later += [message for turn in turns[len(slots) :] for message in turn]
    return RebuiltText(file, fills, later) if fills or later else None


def _read_turns(file: Path) -> list[Turn]:
    """Reads a transcript as plain messages with new ids. What precedes any prompt is left out."""
    turns: list[Turn] = []
    for position, stored in enumerate(read_transcript(file)):
        if isinstance(stored.value, NotUnderstood):
            continue
        parsed = parse_message(stored.value, "", stored.id, stored.source)
        message = rebuilt.as_plain(parsed, rebuilt.new_id(position))
        if message and message.is_prompt:
            turns.append([message])
        elif message and turns:
            turns[-1].append(message)
    return turns


def _slots_by_turn(entries: Sequence[Json], messages: dict[str, Message | None]) -> list[list[str]]:
    """Groups the ids in a list of messages into turns, each of which begins with a prompt."""
    turns: list[list[str]] = []
    for entry in entries:
        name = message_id(entry)
        message = messages.get(name or "")
        is_prompt = message.role == "user" if message else rebuilt.is_prompt_entry(entry)
        if name and is_prompt:
            turns.append([name])
        elif name and turns:
            turns[-1].append(name)
    return turns


def _fill(names: list[str], turn: Turn, survivors: dict[str, str | None]) -> list[PlainMessage]:
    """Gives the lost messages of one turn the texts that no surviving message has.

    The transcript splits an answer otherwise than the editor does. So the last lost message takes
    any texts that are left over, and a lost message with no text left for it becomes empty.
    """
    prompt_id, *answer_ids = names
    prompt, *answers = turn
    filled = [prompt._replace(id=prompt_id)] if survivors[prompt_id] is None else []
    lost_ids = [name for name in answer_ids if survivors[name] is None]
    surviving = [text for name in answer_ids if (text := survivors[name])]
    texts = [
        answer.text
        for answer in answers
        if not any(rebuilt.is_same_text(text, answer.text) for text in surviving)
    ]
    if not texts:
        return filled
    for place, name in enumerate(lost_ids):
        own_texts = texts[place:] if name == lost_ids[-1] else texts[place : place + 1]
        filled.append(PlainMessage(name, False, "\n\n".join(own_texts)))
    return filled
