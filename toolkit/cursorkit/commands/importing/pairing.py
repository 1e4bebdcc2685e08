"""Decides, for `import --keep-both`, which local chat each source chat is or will become.

A chat and its copies form one lineage. A source chat is skipped if a local chat of its lineage
already contains all of it. Otherwise it updates a local chat that it continues, and only failing
that does it become a new copy. So two machines that keep importing from each other end up with one
chat for each branch of the conversation.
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

_FROM_LABEL = re.compile(r" \(from [^()]*\)$")


@dataclass(frozen=True)
class Pairing:
    """Says how one source chat maps to the local chats: under which ids it comes in, if at all."""

    renumbering: Renumbering = SAME_IDS
    is_settled: bool = False
    """The local chat with the same id already contains all of the source chat."""
    is_redundant: bool = False
    """Another local chat already contains all of the source chat's messages."""
    sibling: Conversation | None = None
    """A local chat of the same lineage, whose workspace the source chat will share."""

    @property
    def keeps_ids(self) -> bool:
        """Returns True if the chat and its subagents are imported under their own ids."""
        return self.renumbering is SAME_IDS and not self.is_redundant


def _can_pair(chat: Conversation) -> bool:
    """Returns True for an active chat of the editor or of the command-line agent."""
    return chat.state is State.ACTIVE and (not chat.is_outside_editor or chat.format is Format.CLI)


def _has_cli_store(chat: Conversation) -> bool:
    """Returns True if the command-line agent has a copy of the chat."""
    return any(copy.format is Format.CLI for copy in chat.copies)


class Pairer:
    """Matches the source's chats with the local chats of the same lineage."""

    def __init__(self, source: Profile, profile: Profile, label: str, *, may_replace: bool) -> None:
        """Groups the local chats by lineage. `label` names the source in the titles of copies.

        Without `may_replace`, a source chat that continues a local one becomes a copy too.
        """
        self._may_replace = may_replace
        self._source = source
        self._profile = profile
        self._label = label
        self._local_chats = profile.catalog.conversations
        self._taken_titles = {chat.title for chat in self._local_chats.values()}
        self._lineages: dict[str, list[Conversation]] = defaultdict(list)
        for chat in filter(_can_pair, self._local_chats.values()):
            self._lineages[lineage(chat.id)].append(chat)

    def pair(self, chats: list[Conversation]) -> dict[str, Pairing]:
        """Returns, by id, a pairing for each source chat whose lineage has a local chat.

        `chats` are taken as top-level chats, and each one's pairing also serves its subagents.
        """
        groups = defaultdict(list)
        for chat in filter(_can_pair, chats):
            groups[lineage(chat.id)].append(chat)
        pairings = {}
        for done, (lineage_id, group) in enumerate(groups.items(), 1):
            self._profile.progress("Comparing chats", done, len(groups))
            if members := self._lineages[lineage_id]:
                pairings.update(self._pair_lineage(group, members))
        return pairings

    def _pair_lineage(
        self, group: list[Conversation], members: list[Conversation]
    ) -> dict[str, Pairing]:
        """Pairs the source chats of one lineage with its local `members`.

        Chats whose id exists locally go first, and then those with the most messages.
        """
        read_version = self._version_reader(group)
        versions = {member.id: read_version(self._profile, member) for member in members}
        ordered = sorted(
            group,
            key=lambda chat: (
                chat.id not in versions,
                -self._source.catalog.measured(chat).messages,
                chat.id,
            ),
        )
        claimed_ids: set[str] = set()
        pairings = {}
        for chat in ordered:
            version = read_version(self._source, chat)
            pairings[chat.id] = self._pair_chat(chat, version, members, versions, claimed_ids)
        return pairings

    def _version_reader(
        self, group: list[Conversation]
    ) -> Callable[[Profile, Conversation], ChatVersion]:
        """Returns the function that reads the chats of one lineage for comparison.

        Turns in a command-line store of the same id count only if both sides have such a store.
        """
        pairs = ((chat, self._local_chats.get(chat.id)) for chat in group)
        if any(
            present and _has_cli_store(chat) and _has_cli_store(present) for chat, present in pairs
        ):
            return whole_version
        return lambda profile, chat: profile.chats.version(chat)

    def _pair_chat(
        self,
        chat: Conversation,
        version: ChatVersion,
        members: list[Conversation],
        versions: dict[str, ChatVersion],
        claimed_ids: set[str],
    ) -> Pairing:
        """Decides whether a source chat is skipped, continues a local chat, or is added.

        `versions` holds what each chat of the lineage will contain after the import, and
        `claimed_ids` are the ids already paired with a source chat. Both are updated.
        """
        is_id_unclaimed = chat.id in versions and chat.id not in claimed_ids
        if is_id_unclaimed and versions[chat.id].contains(version):
            claimed_ids.add(chat.id)
            return Pairing(is_settled=True)
        if any(other.contains(version) for other in versions.values()):
            return Pairing(is_redundant=True)
        candidates = sorted(
            members,
            key=lambda member: (
                member.id != chat.id,
                -self._profile.catalog.measured(member).messages,
                member.id,
            ),
        )
        continued_members = (
            member
            for member in candidates
            if self._may_replace
            and member.id not in claimed_ids
            and versions[member.id].has_list
            and compare(version, versions[member.id]) is Relation.CONTINUES
        )
        continued = next(continued_members, None)
        if continued:
            new_id = continued.id
            title = continued.title
        elif chat.id not in versions:
            new_id = chat.id
            title = None
        else:
            copy_ids = self._candidate_ids(chat, version, versions)
            new_id = next(candidate for candidate in copy_ids if candidate not in versions)
            title = self._new_title(chat)
        versions[new_id] = version
        claimed_ids.add(new_id)
        return Pairing(self._renumbering(chat, new_id, title), sibling=continued or members[0])

    def _new_title(self, chat: Conversation) -> str:
        """Reserves and returns an unused title for a copy, such as "Title (from laptop, 2)"."""
        plain_title = _FROM_LABEL.sub("", chat.title or "Untitled chat")
        title = f"{plain_title} (from {self._label})"
        number = 1
        while title in self._taken_titles:
            number += 1
            title = f"{plain_title} (from {self._label}, {number})"
        self._taken_titles.add(title)
        return title

    @staticmethod
    def _candidate_ids(
        chat: Conversation, version: ChatVersion, versions: dict[str, ChatVersion]
    ) -> Iterator[str]:
        """Returns endless ids for a copy, derived from the first message that it alone has.

        The ids are the same in every import, so a copy that the user deleted is recognised again.
        """
        unique_ids = set(version.messages).intersection(
            *map(version.missing_from, versions.values())
        )
        branch_point = ""
        for message_id, texts in version.messages.items():
            if message_id in unique_ids:
                opening = texts.text[:200] if texts else ""
                branch_point = f"{message_id}:{opening}"
                break
        return (copy_id(chat.id, CopyKind.BRANCH, branch_point, str(number)) for number in count())

    def _renumbering(self, chat: Conversation, new_id: str, title: str | None) -> Renumbering:
        """Maps a source chat to `new_id`, and each of its subagents to an id under that chat.

        A subagent takes the id of the local chat's subagent of the same lineage, if there is one.
        """
        local_ids_by_lineage = {}
        if new_id in self._local_chats:
            for subagent in self._profile.catalog.family_of(new_id)[1:]:
                local_ids_by_lineage[lineage(subagent.id)] = subagent.id
        new_ids = {chat.id: new_id}
        for child in self._source.catalog.family_of(chat.id)[1:]:
            may_keep_id = new_id == chat.id and (
                child.id not in self._local_chats or child.id in local_ids_by_lineage.values()
            )
            default_id = child.id if may_keep_id else copy_id(child.id, CopyKind.BRANCH, new_id)
            new_ids[child.id] = local_ids_by_lineage.get(lineage(child.id), default_id)
        if all(old == new for old, new in new_ids.items()):
            return SAME_IDS
        titles = {chat.id: title} if title and new_id != chat.id else {}
        return Renumbering(new_ids, titles)
