"""For `--keep-both`: which chat here each of the source's is, or is to become.

A chat and its copies are one lineage. The source's version is passed over if one of those here has
all of it, continues one that it has all of, and only otherwise becomes a copy. So two machines that
keep importing from each other end up with one chat for each way that it went on.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

from cursorkit.chats.compare import ChatVersion, Relation, compare
from cursorkit.chats.profile import Profile
from cursorkit.edits.adding.cli_stores import whole_version
from cursorkit.format.messages.renumbering import SAME_IDS, CopyKind, Renumbering, copy_id, lineage
from cursorkit.format.model import Conversation, Format, State

_EARLIER_LABEL = re.compile(r" \(from [^()]*\)$")


@dataclass(frozen=True)
class Pairing:
    renumbering: Renumbering = SAME_IDS
    is_settled: bool = False
    """The chat of the same id has all of it."""
    is_redundant: bool = False
    """Another chat here already contains all its messages."""
    sibling: Conversation | None = None
    """One of its lineage here, whose workspace it shares."""

    @property
    def keeps_ids(self) -> bool:
        return self.renumbering is SAME_IDS and not self.is_redundant


def _can_pair(chat: Conversation) -> bool:
    return chat.state is State.ACTIVE and (not chat.is_outside_editor or chat.format is Format.CLI)


def _has_store(chat: Conversation) -> bool:
    return any(copy.format is Format.CLI for copy in chat.copies)


class Pairer:
    def __init__(self, source: Profile, profile: Profile, label: str, *, may_replace: bool) -> None:
        """Without `may_replace`, a chat that has gone on becomes a copy too."""
        self._may_replace = may_replace
        self._source, self._profile, self._label = source, profile, label
        self._here = profile.catalog.conversations
        self._titles = {chat.title for chat in self._here.values()}
        self._lineages: dict[str, list[Conversation]] = defaultdict(list)
        for chat in filter(_can_pair, self._here.values()):
            self._lineages[lineage(chat.id)].append(chat)

    def pair(self, chats: list[Conversation]) -> dict[str, Pairing]:
        """`chats` are no subagents. Each one's pairing also serves its subagents."""
        groups, pairings = defaultdict(list), {}
        for chat in filter(_can_pair, chats):
            groups[lineage(chat.id)].append(chat)
        for done, (name, group) in enumerate(groups.items(), 1):
            self._profile.progress("Comparing chats", done, len(groups))
            if members := self._lineages[name]:
                read = self._way_to_read(group)
                held = {member.id: read(self._profile, member) for member in members}
                taken: set[str] = set()
                for chat in sorted(
                    group,
                    key=lambda each: (
                        each.id not in held,
                        -self._source.catalog.measured(each).messages,
                        each.id,
                    ),
                ):
                    pairings[chat.id] = self._pair(
                        chat, read(self._source, chat), members, held, taken
                    )
        return pairings

    def _way_to_read(
        self, group: list[Conversation]
    ) -> Callable[[Profile, Conversation], ChatVersion]:
        """Turns in a command-line store of the same id count only if both sides have one."""
        pairs = ((chat, self._here.get(chat.id)) for chat in group)
        if any(present and _has_store(chat) and _has_store(present) for chat, present in pairs):
            return whole_version
        return lambda profile, chat: profile.chats.version(chat)

    def _pair(
        self,
        chat: Conversation,
        version: ChatVersion,
        members: list[Conversation],
        held: dict[str, ChatVersion],
        taken: set[str],
    ) -> Pairing:
        """`held` is what each chat of the lineage will say, and `taken` are those planned for."""
        if chat.id in held and chat.id not in taken and held[chat.id].contains(version):
            taken.add(chat.id)
            return Pairing(is_settled=True)
        if any(other.contains(version) for other in held.values()):
            return Pairing(is_redundant=True)
        continued = (
            each
            for each in sorted(
                members,
                key=lambda each: (
                    each.id != chat.id,
                    -self._profile.catalog.measured(each).messages,
                    each.id,
                ),
            )
            if self._may_replace
            and each.id not in taken
            and held[each.id].has_list
            and compare(version, held[each.id]) is Relation.CONTINUES
        )
        if present := next(continued, None):
            new_id, title = present.id, present.title
        elif chat.id not in held:
            new_id, title = chat.id, None
        else:
            new_id = next(each for each in self._new_ids(chat, version, held) if each not in held)
            title = self._new_title(chat)
        held[new_id] = version
        taken.add(new_id)
        return Pairing(self._renumbering(chat, new_id, title), sibling=present or members[0])

    def _new_title(self, chat: Conversation) -> str:
        plain = _EARLIER_LABEL.sub("", chat.title or "Untitled chat")
        offers = (f"{plain} (from {self._label}{f', {n}' * (n > 1)})" for n in count(1))
        title = next(each for each in offers if each not in self._titles)
        self._titles.add(title)
        return title

    @staticmethod
    def _new_ids(
        chat: Conversation, version: ChatVersion, held: dict[str, ChatVersion]
    ) -> Iterator[str]:
        """By where it parts from the others, so that a copy which was deleted is known again."""
        own = set(version.messages).intersection(*map(version.missing_from, held.values()))
        first = ""
        for name, texts in version.messages.items():
            if name in own:
                first = f"{name}:{texts.text[:200] if texts else ''}"
                break
        return (copy_id(chat.id, CopyKind.BRANCH, first, str(number)) for number in count())

    def _renumbering(self, chat: Conversation, new_id: str, title: str | None) -> Renumbering:
        family = self._profile.catalog.family_of(new_id)[1:] if new_id in self._here else []
        known = {lineage(each.id): each.id for each in family}
        ids = {chat.id: new_id}
        for child in self._source.catalog.family_of(chat.id)[1:]:
            is_free = new_id == chat.id and (
                child.id not in self._here or child.id in known.values()
            )
            fresh = child.id if is_free else copy_id(child.id, CopyKind.BRANCH, new_id)
            ids[child.id] = known.get(lineage(child.id), fresh)
        if all(old == new for old, new in ids.items()):
            return SAME_IDS
        return Renumbering(ids, {chat.id: title} if title and new_id != chat.id else {})
