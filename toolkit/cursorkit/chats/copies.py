"""Compares the copies of a chat, so that the fullest is shown and none is out of reach."""

from dataclasses import dataclass, replace
from functools import partial

from cursorkit.chats.compare import ChatVersion
from cursorkit.errors import UnreadableError
from cursorkit.format import stores
from cursorkit.format.model import Conversation, Format, Reader, Source, State
from cursorkit.format.stores.base import Content, Discovery
from cursorkit.format.survey import Survey
from cursorkit.text.wording import count


@dataclass
class SurveyedCopy:
    content: Content
    survey: Survey
    problem: str | None = None
    is_own: bool = False
    """The chat itself is described by this one."""

    @property
    def is_partial(self) -> bool:
        return self.content.read_prompts is not None

    @property
    def shows_life(self) -> bool:
        """Whether the chat lives on in this copy. A transcript outlives a deletion in any case."""
        is_own_store = not (self.is_partial or self.content.source.table)
        return is_own_store and bool(self.survey.messages or self.problem)

    @property
    def fullness(self) -> tuple[bool, int, bool, int]:
        """Stores split an answer into messages differently, so prompts count first."""
        survey = self.survey
        return survey.messages > 0, len(survey.prompts), not self.is_partial, survey.messages


def survey_copies(chat: Conversation, found: Discovery) -> list[SurveyedCopy]:
    """Gives a chat that the editor lacks its content. Returns the copies, if there are others."""
    copies: list[SurveyedCopy] = []
    known_prompts = chat.prompts if chat.messages else -1
    for content in found.contents[chat.id]:
        if content.read_prompts and known_prompts >= 0:
            glance = _surveyed(found, content, content.read_prompts).survey
            glance.describe(chat)
            if len(glance.prompts) <= known_prompts:
                continue
        copy = _surveyed(found, content, content.read)
        is_editors_state = content.format is Format.AGENT_STATE and content.source.table
        if is_editors_state and not copy.survey.prompts:
            continue
        _tell_of_flaws(found, chat, copy)
        copies.append(copy)
        if copy.survey.messages and not copy.is_partial:
            known_prompts = max(known_prompts, len(copy.survey.prompts))
    for copy in sorted(copies, key=lambda each: each.fullness, reverse=True):
        copy.survey.describe(chat)
    if chat.state is State.DELETED and any(copy.shows_life for copy in copies):
        _revive(chat)
    chat.is_tombstone &= (
        chat.record is None and not chat.messages and all(each.is_partial for each in copies)
    )
    if chat.is_tombstone:
        chat.state = State.DELETED
    if chat.state is State.EMPTY and not (chat.messages or chat.listed_messages or chat.problem):
        _take_content(chat, [each for each in copies if not each.content.source.table])
    copies = [each for each in copies if each.survey.messages]
    if all(each.is_own for each in copies):
        return []
    if chat.reader is None and chat.messages and (source := chat.record or chat.row_store):
        own = Content(chat.format, source, partial(stores.EDITOR.messages, chat))
        copies.insert(0, replace(_surveyed(found, own, own.read), is_own=True))
    return sorted(copies, key=lambda each: each.fullness, reverse=True)


def _revive(chat: Conversation) -> None:
    """Makes a chat that only the editor has deleted a chat of its other store."""
    chat.state, chat.record, chat.row_store = State.EMPTY, None, None
    chat.messages = chat.listed_messages = 0


def _surveyed(found: Discovery, content: Content, read: Reader) -> SurveyedCopy:
    copy = SurveyedCopy(content, Survey())
    try:
        copy.survey.add(read(found.open))
    except UnreadableError as error:
        copy.problem = str(error)
        found.warnings.add_unreadable(content.source.file, copy.problem)
    return copy


def _tell_of_flaws(found: Discovery, chat: Conversation, copy: SurveyedCopy) -> None:
    survey, source, store = copy.survey, copy.content.source, stores.file_store(copy.content.format)
    for what, number in survey.unknown.items():
        found.unknown[what] += [chat.id] * number
    if flaw := store and not copy.problem and store.flaw(source.file):
        found.warnings.add(f"{source} {flaw}.", chat.id)
        copy.problem = None if survey.messages else f"its file {flaw}"
    if survey.first_gap and not copy.problem:
        more = f", and {count(survey.gaps - 1, 'other part')}" if survey.gaps > 1 else ""
        found.warnings.add(f"Skipped part of {source}: {survey.first_gap}{more}.", chat.id)
    copy.problem = copy.problem or survey.first_gap or copy.content.problem


def _take_content(chat: Conversation, copies: list[SurveyedCopy]) -> None:
    """From the richest store that has any, since that is what a move or an import must carry."""
    telling = [each for each in copies if each.survey.messages or each.problem] or copies
    alike = (each for each in telling if each.content.format is telling[0].content.format)
    if (best := max(alike, key=lambda each: each.fullness, default=None)) is None:
        return
    if chat.record is None or best.survey.messages or best.problem:
        best.is_own, content = True, best.content
        chat.record, chat.format, chat.reader = content.source, content.format, content.read
        chat.messages, chat.bytes, chat.problem = best.survey.messages, content.bytes, best.problem
        chat.gaps = best.survey.gaps


def set_versions(chat: Conversation, copies: list[SurveyedCopy], found: Discovery) -> None:
    """Once the chat's state and owner are settled."""
    versions = [chat if copy.is_own else _version(chat, copy, found) for copy in copies]
    for copy, version in zip(copies, versions, strict=True):
        version.versions = versions
        version.diverges = _has_more(copy, copies[0])
    chat.versions = versions


def _has_more(copy: SurveyedCopy, fullest: SurveyedCopy) -> bool:
    """A transcript lacks much of what was answered, so against a store only its prompts count."""
    surveys = (copy.survey, fullest.survey)
    if copy.is_partial == fullest.is_partial:
        ours, theirs = (ChatVersion.of_fingerprints(survey.said) for survey in surveys)
    else:
        ours, theirs = (ChatVersion.of_fingerprints(survey.prompts) for survey in surveys)
    return not theirs.contains(ours)


def _version(chat: Conversation, copy: SurveyedCopy, found: Discovery) -> Conversation:
    content = copy.content
    version = replace(chat, format=content.format, record=content.source, reader=content.read)
    version.messages, version.bytes = copy.survey.messages, content.bytes
    version.gaps = copy.survey.gaps
    version.row_store, version.listed_messages, version.diverges = None, 0, False
    version.state = State.ACTIVE if chat.state is State.EMPTY else chat.state
    for link in chat.links:
        if link.source == Source(content.source.file) and (link.workspace_id or link.location):
            workspace = found.workspaces.get(link.workspace_id or "")
            version.workspace_id, version.attribution = link.workspace_id, link.attribution
            version.location = (workspace and workspace.location) or link.location
    return version
