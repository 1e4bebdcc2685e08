"""Decides, among all that was found under one key, which is the row and what is set aside."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cursorkit.commands.recover.pages.scan import Area
from cursorkit.commands.recover.reasons import Reason, RowStatus
from cursorkit.sqlite.pages.candidates import CandidateRow

_FREE_BLOCK_HEADER = 4
_MOST_COMPARED = 32  # keeps the work linear for a key with thousands of versions


class ChosenVersion(NamedTuple):
    candidate: CandidateRow
    status: RowStatus
    reason: Reason | None
    is_chosen: bool = False  # for the new database


def choose_version(
    versions: list[CandidateRow], payload: Callable[[CandidateRow], bytes], include_doubtful: bool
) -> Iterator[ChosenVersion]:
    """Each distinct candidate worth keeping, with its label. At most one is chosen."""
    if len(versions) == 1 and not versions[0].problem and not versions[0].has_live_row:
        yield ChosenVersion(versions[0], RowStatus.EXACT, None, is_chosen=True)
        return
    distinct: dict[bytes, CandidateRow] = {}
    for candidate in sorted(
        versions, key=lambda candidate: (bool(candidate.problem), not candidate.written)
    ):
        distinct.setdefault(candidate.digest, candidate)
    whole = [candidate for candidate in distinct.values() if not candidate.problem]
    troubled = [candidate for candidate in distinct.values() if candidate.problem]
    if troubled:
        same_size = {candidate.size for candidate in troubled}
        known = [
            candidate
            for candidate in distinct.values()
            if not candidate.partial and candidate.size in same_size
        ]
        troubled = [
            candidate
            for candidate in troubled
            if not _is_remnant(candidate, known[:_MOST_COMPARED], payload)
        ]
    chosen = _newest(whole)
    if chosen and _is_superseded(chosen, troubled):
        chosen = None
    if include_doubtful and (chosen is None or chosen.is_null):
        chosen = _newest([f for f in troubled if _is_likely(f) and not f.has_live_row]) or chosen
    for candidate in whole:
        if candidate is chosen:
            yield ChosenVersion(candidate, RowStatus.EXACT, None, is_chosen=True)
        elif not candidate.is_null:
            yield ChosenVersion(candidate, RowStatus.OLDER, Reason.NEWER_VERSION)
    for candidate in troubled:
        status = RowStatus.PARTIAL if candidate.partial else RowStatus.DOUBTFUL
        yield ChosenVersion(candidate, status, Reason(candidate.problem or ""), candidate is chosen)


def _is_likely(candidate: CandidateRow) -> bool:
    """Nothing speaks against it, but that its overflow pages can't be shown to be its own."""
    return candidate.problem == Reason.MAYBE_REUSED and not candidate.overtaken


def _newest(versions: list[CandidateRow]) -> CandidateRow | None:
    newest = None
    for candidate in versions:
        if newest is None or _is_newer(candidate, newest):
            newest = candidate
    return newest


def _is_remnant(
    candidate: CandidateRow, known: list[CandidateRow], payload: Callable[[CandidateRow], bytes]
) -> bool:
    """Whether this is only a damaged copy of a version that was found in a better state."""
    for other in known:
        if (
            other is candidate
            or other.size != candidate.size
            or (other.problem and not candidate.partial)
        ):
            continue
        if other.written:
            return True
        if candidate.partial and payload(other).startswith(
            payload(candidate)[:-_FREE_BLOCK_HEADER]
        ):
            return True
    return False


def _is_superseded(candidate: CandidateRow, troubled: list[CandidateRow]) -> bool:
    if candidate.written:
        return False
    return candidate.has_live_row or any(
        other.problem != Reason.UNCOMMITTED
        and other.size != candidate.size
        and (_is_newer if _is_likely(other) else _outranks)(other, candidate)
        for other in troubled
    )


def _outranks(first: CandidateRow, second: CandidateRow) -> bool | None:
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


def _is_newer(first: CandidateRow, second: CandidateRow) -> bool:
    """With nothing else to go by, the longer: a chat's rows grow as it goes on."""
    known = _outranks(first, second)
    return first.size > second.size if known is None else known
