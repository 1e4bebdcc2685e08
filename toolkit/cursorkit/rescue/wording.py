"""Puts into words how many chats are lost, and how much of them comes back."""

from collections.abc import Iterable
from dataclasses import dataclass

from cursorkit.rescue.assembly import Assembly
from cursorkit.text.wording import count


@dataclass
class RescueTally:
    """Counts chats by the state that they are in, or will be in after a repair."""

    whole: int = 0
    text_only: int = 0
    without_list: int = 0
    """How many have lost their list of messages, so that nothing shows whether they have all."""
    partial: int = 0
    missing_messages: int = 0
    """How many messages the `partial` chats lack."""
    gone: int = 0

    @classmethod
    def of(cls, assemblies: Iterable[Assembly]) -> "RescueTally":
        """Counts each chat once, under the worst thing that is true of it."""
        tally = cls()
        for assembly in assemblies:
            if assembly.is_gone:
                tally.gone += 1
            elif assembly.missing_messages:
                tally.partial += 1
                tally.missing_messages += assembly.missing_messages
            elif assembly.is_text_only:
                tally.text_only += 1
            elif assembly.is_list_guessed:
                tally.without_list += 1
            else:
                tally.whole += 1
        return tally

    def ways_back(self, *, may_be_more: bool = False) -> list[tuple[int, str]]:
        """Returns how many chats come back in each way, with the words for that way.

        `may_be_more` says that a damaged file, which may have the rest, has yet to be searched.
        """
        lacking = count(self.missing_messages, "message")
        ways = (
            (self.whole, "whole"),
            (self.without_list, "with the messages that are found"),
            (self.text_only, "as text at least" if may_be_more else "as text only"),
            (self.partial, f"without {lacking} at most" if may_be_more else f"without {lacking}"),
        )
        return [(number, way) for number, way in ways if number]

    def outcome(self) -> str:
        """Returns a sentence that says what state the chats are in after a repair."""
        lacking = count(self.missing_messages, "message")
        states = (
            (self.whole, "is whole", "are whole"),
            (
                self.without_list,
                "has the messages that were found",
                "have the messages that were found",
            ),
            (self.text_only, "is text only", "are text only"),
            (self.partial, f"still lacks {lacking}", f"still lack {lacking}"),
            (self.gone, "is gone", "are gone"),
        )
        clauses = [
            f"{count(number, 'chat')} {singular if number == 1 else plural}"
            for number, singular, plural in states
            if number
        ]
        return f"{join_clauses(clauses)}."


def join_clauses(clauses: list[str]) -> str:
    """Joins the parts of a sentence: `a, b, and c`."""
    *first, last = clauses
    return ", ".join([*first, f"and {last}"]) if first else last


def what_else_to_try(repair_from: str) -> str:
    """Returns the advice for chats of which no known source has more, given the command."""
    return (
        "No backup, archive, free page or transcript here has the rest. If there is a copy "
        f"elsewhere, as in a backup of this machine, give it to `{repair_from}`."
    )
