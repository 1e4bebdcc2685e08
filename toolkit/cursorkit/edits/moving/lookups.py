"""What each move of a plan asks of the whole catalog, worked out once for all of them."""

from collections import defaultdict
from functools import partial

from cursorkit.change.builder import PlanBuilder
from cursorkit.chats.catalog import Catalog
from cursorkit.format.model import Attribution, Conversation, Format, WorkspaceLink
from cursorkit.paths import ids
from cursorkit.paths.index import PlaceIndex

CliLink = tuple[Conversation, WorkspaceLink]


class Lookups:
    def __init__(self, catalog: Catalog) -> None:
        self.linked: dict[str | None, list[Conversation]] = defaultdict(list)
        """The chats that a workspace owns, lists or shows."""
        self.cli_by_name: dict[str | None, list[CliLink]] = defaultdict(list)
        """By workspace id, and by the name of the folder that holds the chat."""
        self.slug_owners: dict[str, set[str]] = defaultdict(set)
        self.files = [each for each in catalog.workspaces.values() if each.is_file]
        placed = []
        for chat in catalog.conversations.values():
            for workspace_id in {chat.workspace_id, *(link.workspace_id for link in chat.links)}:
                self.linked[workspace_id].append(chat)
            for link in chat.links:
                if link.attribution is Attribution.CLI_DIRECTORY:
                    owner = catalog.workspaces.get(link.workspace_id or "")
                    placed.append(((owner and owner.location) or link.location, (chat, link)))
                    for name in (link.workspace_id, link.source.file.parts[-3]):
                        self.cli_by_name[name].append((chat, link))
        self.cli_by_place = PlaceIndex(placed, catalog.platform)
        chats = catalog.conversations.values()
        self.unwritten = [chat for chat in chats if chat.unwritten]
        loose = [c for c in self.linked[None] if c.format is Format.TRANSCRIPT and not c.parent_id]
        loose = [chat for chat in loose if chat.workspace_id is None and not chat.unwritten]
        self.transcripts_by_place = PlaceIndex(((c.location, c) for c in loose), catalog.platform)
        self.transcripts_by_slug: dict[str, list[Conversation]] = defaultdict(list)
        """Those whose folder nothing names."""
        for chat in loose:
            for name in () if chat.location else {copy.folder.name for copy in chat.copies}:
                self.transcripts_by_slug[name].append(chat)
        for workspace in catalog.workspaces.values():
            for slug in ids.project_slugs(workspace.location) if workspace.location else ():
                self.slug_owners[slug.lower()].add(workspace.id)


def lookups(builder: PlanBuilder) -> Lookups:
    return builder.once("lookups", partial(Lookups, builder.profile.catalog))
