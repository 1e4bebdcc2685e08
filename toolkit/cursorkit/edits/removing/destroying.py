"""Takes destroyed chats out of the places that Cursor's own delete, and a prune, leave them in."""

import os
import shutil
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from cursorkit.change.builder import PlanBuilder
from cursorkit.change.steps import UntrackChats
from cursorkit.chats.citing import SharedParts, still_cited
from cursorkit.chats.profile import Profile
from cursorkit.edits.removing.chats import Remover
from cursorkit.edits.removing.traces import Pieces, Traces
from cursorkit.errors import UnreadableError, explain_os_error
from cursorkit.format import keys, plans
from cursorkit.format.cited_files import (
    PLANS_FOLDER,
    CitedFile,
    file_links,
    holds_documents,
    names_file,
)
from cursorkit.format.code_tracking import tracking_databases, tracks_any
from cursorkit.format.deleting import forget_prompts
from cursorkit.format.file_versions.on_disk import checkpoint_folders
from cursorkit.format.model import State
from cursorkit.format.tables import DISK_KV, ITEMS
from cursorkit.system.copying import size_with_pending
from cursorkit.system.files import list_directory, walk
from cursorkit.system.native import real_path
from cursorkit.text.jsontext import dumps, to_bytes, to_text
from cursorkit.text.wording import size, some


def forget_in_editor_state(
    builder: PlanBuilder, remover: Remover, database: Path, traces: Traces
) -> None:
    """Takes their prompts out of a database's log, and drops the settings named after them."""
    editor, chat_ids = builder.rows(database), Pieces(map(to_bytes, traces.chat_ids))
    forget_prompts(editor, traces.prompts)
    for key in list(editor.keys(ITEMS)):
        if chat_ids.are_in(to_bytes(key)) and not keys.chat_of(key):
            editor.drop(ITEMS, key)
    remover.databases.add(database)


def forget_plans(
    builder: PlanBuilder, data: Profile, remover: Remover, chat_ids: set[str]
) -> list[plans.RegisteredPlan]:
    """Unregisters the plans that these chats wrote and that no living chat uses. Returns them."""
    chats = data.catalog.conversations.values()
    living = {chat.id for chat in chats if chat.state is not State.DELETED} - chat_ids
    own = [
        plan
        for plan in remover.plans.values()
        if plan.author in chat_ids and living.isdisjoint(plan.chat_ids)
    ]
    if own and data.layout.global_database:
        plans.unregister(builder.rows(data.layout.global_database), [plan.id for plan in own])
    return own


def destroy_cited_files(
    builder: PlanBuilder, remover: Remover, traces: Traces, chat_ids: set[str]
) -> None:
    """Removes their images and uploads, and the documents they made, if no other chat links there.

    Call it once all of the chats' rows are planned.
    """
    profile = builder.profile
    own_plans = forget_plans(builder, profile, remover, chat_ids)
    links = {link for plan in own_plans for link in file_links(to_bytes(dumps(plan.entry)))}
    links |= {link for link in traces.written_files if link.folder != PLANS_FOLDER}
    files = {
        file
        for file in remover.cited_files
        if not holds_documents(file.folder) or any(names_file(link, file.name) for link in links)
    }
    if files:
        files -= _linked_by_others(builder, files, chat_ids)
    for file in sorted(files):
        remover.remove_file(file.path)
    for fate, found in (("go too", files), ("stay", remover.cited_files - files)):
        if names := [file.name for file in sorted(found) if holds_documents(file.folder)]:
            why = ", since nothing shows them to be theirs alone" if fate == "stay" else ""
            builder.note(f"Plans and canvases that {fate}{why}: {some(names, 6)}.")


def _linked_by_others(
    builder: PlanBuilder, files: set[CitedFile], chat_ids: set[str]
) -> set[CitedFile]:
    profile, planned = builder.profile, builder.rows_so_far()
    linked = still_cited(
        profile.layout,
        profile.reader,
        SharedParts(files=files),
        planned.leaving,
        planned.arriving,
        profile.progress,
    ).files
    for chat in profile.catalog.conversations.values():
        if chat.id not in chat_ids and chat.state is not State.DELETED:
            linked.update(profile.parts.of(chat).files_cited_by_copies())
    return linked


def destroy_checkpoint_folders(builder: PlanBuilder, remover: Remover, traces: Traces) -> None:
    """Removes the copies of files that were made for their requests, unless a fork has those."""
    profile = builder.profile
    folders = [
        folder
        for folder in checkpoint_folders(
            profile.layout, partial(list_directory, warnings=profile.warnings)
        )
        if folder.name in traces.request_ids
    ]
    if not folders:
        return
    shared = set(_requests_of_others(profile, {folder.name for folder in folders}, traces.chat_ids))
    own = [folder for folder in folders if folder.name not in shared]
    for folder in own:
        for file in walk(folder, profile.warnings):
            remover.remove_file(file)
    remover.remove_emptied(own)


def _requests_of_others(
    profile: Profile, wanted: set[str], chat_ids: Collection[str]
) -> Iterator[str]:
    pieces, database = Pieces(map(to_bytes, wanted)), profile.global_database
    for row in database.scan(DISK_KV, keys.MESSAGE.prefix) if database else ():
        if keys.chat_of(row.key) not in chat_ids:
            yield from map(to_text, pieces.found_in(row.value or b""))


def untrack_chats(builder: PlanBuilder, traces: Traces) -> None:
    """Takes them out of each database that tracks the code they wrote."""
    profile = builder.profile
    for path in tracking_databases(profile.layout):
        try:
            if not traces.are_in_database(path) and not tracks_any(
                profile.reader.open(path), traces.chat_ids
            ):
                continue
            cause = obstacle_to_cleaning(builder, path)
        except UnreadableError as error:
            cause = str(error)
        except OSError as error:
            cause = explain_os_error(error, path)
        if cause:
            builder.intent.uncleaned.append(cause)
        else:
            builder.add(UntrackChats(path, sorted(traces.chat_ids)), last=True)


def obstacle_to_cleaning(builder: PlanBuilder, path: Path) -> str | None:
    """Says why a database can't be written afresh, if it can't."""
    folder = real_path(path).parent
    if not builder.may_write(path):
        return f"{path} is outside --data."
    if not (os.access(path, os.W_OK) and os.access(folder, os.W_OK)):
        return f"{path}: permission to write is denied."
    needed = size_with_pending(path)
    if needed > shutil.disk_usage(folder).free:
        return f"{path} needs {size(needed)} of free space. Free some, or delete that file."
    if problems := builder.profile.reader.open(path).integrity_problems(deep=False):
        cause = " ".join(problems[0].split())
        return f"{path} is damaged ({cause}). Delete it, unless it holds lost chats."
    return None
