"""Finds dev containers that were made again, which gives the same folder another address."""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from cursorkit.chats.catalog import Catalog
from cursorkit.chats.filter import WITH_CONTENT
from cursorkit.format.model import Workspace
from cursorkit.format.workspaces import container_source, last_used

_KINDS = ("dev-container+", "attached-container+")
_HOUR_NS = 3600 * 10**9


def twin_containers(catalog: Catalog) -> Iterator[tuple[Workspace, Workspace]]:
    """One that has chats, with one of the same inner path that has none and is no older."""
    by_path: dict[str, list[Workspace]] = defaultdict(list)
    for each in catalog.workspaces.values():
        if each.location and each.location.authority.startswith(_KINDS) and not each.is_file:
            by_path[each.location.path].append(each)
    for twins in by_path.values():
        used = [
            w for w in twins if any(c.state in WITH_CONTENT for c in catalog.by_workspace[w.id])
        ]
        for old, new in product(used, (each for each in twins if each not in used)):
            if last_used(new) + _HOUR_NS > last_used(old) and not _are_two_projects(old, new):
                yield old, new


def _are_two_projects(old: Workspace, new: Workspace) -> bool:
    first, second = (each.location and container_source(each.location) for each in (old, new))
    return bool(first and second and first != second and os.path.isdir(first))
