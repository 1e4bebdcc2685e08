"""Which chats and blobs a prune takes, and which it spares."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime

from cursorkit.chats.filter import ChatFilter
from cursorkit.chats.profile import Profile
from cursorkit.chats.references import Keeper, References
from cursorkit.chats.space import is_leftover
from cursorkit.errors import CursorkitError
from cursorkit.format import deleting
from cursorkit.format.model import Conversation, Format, State
from cursorkit.text.jsontext import to_bytes


@dataclass
class Choice:
    chats: list[Conversation] = field(default_factory=list)
    """With their subagents, and with deleted ones that have left something."""
    strays: set[str] = field(default_factory=set)
    """Ids that own rows, and are no chat."""
    blobs: set[int] = field(default_factory=set)
    kept_blobs: set[int] = field(default_factory=set)
    spared: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The chats that would have been taken, by why they are not."""
    doubt: str | None = None
    """Why no blob may be deleted."""

    @property
    def chat_ids(self) -> set[str]:
        return {chat.id for chat in self.chats} | self.strays

    @property
    def keepers(self) -> set[Keeper]:
        return {*self.chat_ids, *self.blobs}


def _obstacle(chat: Conversation) -> str | None:
    if chat.unwritten:
        return f"having a store that cursorkit never writes ({chat.unwritten[0]})"
    return (
        "being stored in a layout that cursorkit never writes"
        if chat.format is Format.FALLBACK
        else None
    )


class Chooser:
    def __init__(self, profile: Profile, references: References) -> None:
        self._profile, self._catalog, self._references = profile, profile.catalog, references
        self._pinned = deleting.pinned_text(references.database)
        self._reasons: dict[str, str | None] = {}

    def _reason_to_spare(self, chat: Conversation) -> str | None:
        store = self._profile.chats
        if chat.id not in self._reasons:
            reasons = {
                "being pinned": b'"%s"' % to_bytes(chat.id) in self._pinned
                or deleting.is_pinned(store.stored_header(chat)),
                "an unsent draft": deleting.has_draft(
                    self._references.database, chat.id, store.record(chat)
                ),
                "edits that await review": chat.id in store.pending_edits,
            }
            self._reasons[chat.id] = next((why for why, holds in reasons.items() if holds), None)
        return self._reasons[chat.id]

    def choose(
        self, chosen: ChatFilter, older_than: datetime | None, *, unreferenced: bool
    ) -> Choice:
        choice, references = Choice(), self._references
        if chosen.is_set or older_than:
            self._choose_chats(
                choice, chosen, min(filter(None, (older_than, chosen.until)), default=None)
            )
        if unreferenced:
            self._choose_leftovers(choice)
        choice.kept_blobs, choice.doubt = references.kept_without(choice.chat_ids)
        if choice.doubt is None:
            found = (
                range(len(references.digests))
                if unreferenced
                else references.reached_by(choice.chat_ids)
            )
            choice.blobs = references.with_those_citing(
                set(found) - choice.kept_blobs, choice.kept_blobs
            )
        return choice

    def _choose_chats(self, choice: Choice, chosen: ChatFilter, limit: datetime | None) -> None:
        """A subagent goes with its chat, and a chat must have been last used before `limit`."""
        catalog, taken = self._catalog, dict[str, Conversation]()
        named = {catalog.find_chat(text).id for text in chosen.chats}  # never by a part of a title
        for chat in replace(chosen, until=None).select(catalog):
            if chat.id not in named and chat.parent_id in catalog.conversations:
                continue
            family = catalog.family_of(chat.id)
            times = [time for each in family if (time := each.updated_at or each.created_at)]
            if limit and times and max(times) > limit:
                continue
            why = next(filter(None, map(_obstacle, family)), None)
            if why and chat.id in named:
                raise CursorkitError(
                    f"Chat {chat.id} can't be pruned, for {why}. Delete it in Cursor. Nothing was "
                    "changed."
                )
            why = why or ("having no date" if limit and not times else None)
            if chat.id not in named:
                why = why or next(filter(None, map(self._reason_to_spare, family)), None)
            if why:
                choice.spared[why].append(chat.id)
            else:
                taken |= {each.id: each for each in family}
        # One subagent can serve two chats.
        others = (
            c
            for c in catalog.conversations.values()
            if c.id not in taken and c.state is not State.DELETED
        )
        needed = {
            child
            for chat in others
            for child in chat.child_ids
            if child in taken and child not in named
        }
        needed = {each.id for child in needed for each in catalog.family_of(child)}
        choice.chats += [chat for chat in taken.values() if chat.id not in needed]

    def _choose_leftovers(self, choice: Choice) -> None:
        references, taken = self._references, choice.chat_ids
        with_files = {chat.id for chat in self._catalog.conversations.values() if chat.copies}
        for chat_id in sorted((references.chat_ids | with_files) - taken):
            chat = self._catalog.conversations.get(chat_id)
            if not is_leftover(self._profile, chat_id) or not (
                references.bytes[chat_id] or chat_id in with_files
            ):
                continue
            if chat is None and deleting.has_draft(references.database, chat_id, {}):
                choice.spared["an unsent draft"].append(chat_id)
            elif chat_id in self._profile.chats.pending_edits:
                choice.spared["edits that await review"].append(chat_id)
            elif chat and (why := _obstacle(chat)):
                choice.spared[why].append(chat_id)
            elif chat:
                choice.chats.append(chat)
            else:
                choice.strays.add(chat_id)
