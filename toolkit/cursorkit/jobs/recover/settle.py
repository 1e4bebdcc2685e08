"""Decides, among all that was found under one key, which is the row and what is set aside."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cursorkit.jobs.recover.reasons import Reason, Status
from cursorkit.storage.pages.ledger import Find
from cursorkit.storage.pages.scan import Area, Link

_FREE_BLOCK_HEADER = 4
_MOST_COMPARED = 32  # keeps the work linear for a key with thousands of versions


class Ruling(NamedTuple):
    find: Find
    status: Status
    reason: Reason | None
    is_chosen: bool = False  # for the new database


def settle(
    finds: list[Find], payload: Callable[[Find], bytes], include_doubtful: bool
) -> Iterator[Ruling]:
    """Each distinct find worth keeping, with its label. At most one is chosen."""
    if len(finds) == 1 and not finds[0].problem and not finds[0].has_live_row:
        yield Ruling(finds[0], Status.EXACT, None, is_chosen=True)
        return
    distinct: dict[bytes, Find] = {}
    for find in sorted(finds, key=lambda find: (bool(find.problem), not find.written)):
        distinct.setdefault(find.digest, find)
    whole = [find for find in distinct.values() if not find.problem]
    troubled = [find for find in distinct.values() if find.problem]
    if troubled:
        same_size = {find.size for find in troubled}
        known = [find for find in distinct.values() if not find.partial and find.size in same_size]
        troubled = [
            find for find in troubled if not _is_remnant(find, known[:_MOST_COMPARED], payload)
        ]
    chosen = _newest(whole)
    if chosen and _is_superseded(chosen, troubled):
        chosen = None
    if include_doubtful and (chosen is None or chosen.is_null):
        likely = (f for f in troubled if f.problem == Reason.MAYBE_REUSED and not f.overtaken)
        chosen = _newest([find for find in likely if not find.has_live_row]) or chosen
    for find in whole:
        if find is chosen:
            yield Ruling(find, Status.EXACT, None, is_chosen=True)
        elif find.link == Link.INFERRED:  # the newer version is likely to have taken its pages
            yield Ruling(find, Status.DOUBTFUL, Reason.MAYBE_REUSED)
        elif not find.is_null:
            yield Ruling(find, Status.OLDER, Reason.NEWER_VERSION)
    for find in troubled:
        status = Status.PARTIAL if find.partial else Status.DOUBTFUL
        yield Ruling(find, status, Reason(find.problem or ""), find is chosen)


def _newest(finds: list[Find]) -> Find | None:
    newest = None
    for find in finds:
        if newest is None or _is_newer(find, newest):
            newest = find
    return newest


def _is_remnant(find: Find, known: list[Find], payload: Callable[[Find], bytes]) -> bool:
    """Whether this is only a damaged copy of a version that was found in a better state."""
    for other in known:
        if other is find or other.size != find.size or (other.problem and not find.partial):
            continue
        if other.written:
            return True
        if find.partial and payload(other).startswith(payload(find)[:-_FREE_BLOCK_HEADER]):
            return True
    return False


def _is_superseded(find: Find, troubled: list[Find]) -> bool:
    if find.written:
        return False
    return find.has_live_row or any(
        other.problem != Reason.UNCOMMITTED and other.size != find.size and _outranks(other, find)
        for other in troubled
    )


def _outranks(first: Find, second: Find) -> bool | None:
    """Whether `first` was stored after `second`. None if nothing tells."""
    if first.written != second.written:
        return first.written
    if first.is_null != second.is_null:
        return second.is_null
    if first.updated and second.updated and first.updated != second.updated:
        return first.updated > second.updated
    is_listed, other_is_listed = first.area == Area.TABLE, second.area == Area.TABLE
    if first.source == second.source and is_listed != other_is_listed:
        return is_listed
    if first.source != second.source and is_listed and other_is_listed:
        return first.source < second.source
    if first.source == second.source and first.moment != second.moment:
        # What was live during the current log is later than what was already free space.
        return second.moment is None or (first.moment is not None and first.moment > second.moment)
    if first.rowid is not None and second.rowid is not None and first.rowid != second.rowid:
        return first.rowid > second.rowid  # a replaced row gets a new, higher rowid
    return None


def _is_newer(first: Find, second: Find) -> bool:
    """With nothing else to go by, the longer: a chat's rows grow as it goes on."""
    known = _outranks(first, second)
    return first.size > second.size if known is None else known
