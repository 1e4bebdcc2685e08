"""Any sequence of renames, chats, commands, interruptions and undos conserves every chat.

`make test-long` runs many more sequences. A command that writes gets a rule here.
"""

import functools
import json
import os
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from cursorkit import open_data
from cursorkit.commands.protect.backing_up import make_run, update_archive
from cursorkit.protection.settings import ProtectionSettings, RunRecord
from cursorkit.sources import running
from cursorkit.sources.locate import locate
from tests.change.crashing import Fault, Trap, invoke
from tests.machine.choices import SEQUENCES, choose, pick
from tests.machine.editor import CLI, GLOBAL_LIST, LIST, LOSSES, TAB, TABLE, TWINS_WORDS, Editor
from tests.support import cursor_id, data_directory, file_bytes, md5, rows

SEEDS = 4
stop = st.sampled_from([None] * 40 + list(range(8, 80, 2)))
kinds = st.sampled_from([TAB, LIST, "newest", "newest", CLI])
part_kinds = st.sampled_from(["draft", "pin", "twin"])
seen = Counter()


@dataclass(frozen=True)
class Chat:
    kind: str
    place: str | None
    """None while nothing lists it, through no fault of cursorkit's."""
    messages: tuple[str, ...] = ()
    is_deleted: bool = False
    draft: str = ""
    is_pinned: bool = False
    twin: tuple[str, ...] = ()
    """What was said in a command-line store of the same id."""

    def but(self, **changes):
        return Chat(**vars(self) | changes)


@dataclass
class Operation:
    arguments: list
    before: dict
    judge: object
    """Given a chat's name and state before and after, says whether that is right."""
    after: dict = field(default_factory=dict)
    number: str | None = None


def archived_messages(archive, name):
    code, output = invoke(["show", name, "--data", archive, "--json"], yes=False)
    assert code == 0, output
    shown = json.loads(output)
    return tuple(each["text"] for each in shown["messages"])


def has_matches(search):
    return bool(json.JSONDecoder().raw_decode(invoke(search, yes=False)[1])[0]["matches"])


def when_idle(action):
    """Hypothesis's own preconditions must not depend on where a command happens to stop."""

    @functools.wraps(action)
    def finishing_first(self, *arguments, **named):
        self.finish(by_undoing=False)
        action(self, *arguments, **named)

    return finishing_first


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=os.getcwd())).resolve()
        self.home, self.patch = self.root / "home", pytest.MonkeyPatch()
        for name in ("HOME", "USERPROFILE"):
            self.patch.setenv(name, str(self.home))
        self.patch.setenv("APPDATA", str(self.home / "AppData/Roaming"))
        self.patch.setenv("CURSORKIT_STATE_DIR", str(self.root / "state"))
        self.chats, self.abroad, self.brought, self.transcribed = {}, {}, {}, {}
        self.branches, self.is_merged = {}, False
        self.written, self.damaged, self.final = {}, set(), set()
        self.folders, self.paths, self.renames, self.wiped = set(), {}, [], set()
        self.applied, self.stopped, self.count = [], None, 0
        self.last_run = RunRecord()

    def teardown(self):
        try:
            if self.stopped:
                self.finish(by_undoing=False)
                self.every_chat_is_listed_once_and_whole()
                self.every_message_can_be_reached()
        finally:
            self.patch.undo()
            shutil.rmtree(self.root)
        seen["sequences"] += 1

    @initialize(
        era=st.sampled_from([LIST, GLOBAL_LIST, TABLE]),
        first=st.lists(kinds, min_size=3, max_size=5),
        parts=st.lists(st.tuples(pick, part_kinds), min_size=2, max_size=6),
    )
    def start(self, era, first, parts=()):
        self.editor = Editor(self.home, data_directory(self.home), era)
        laptop = self.root / "laptop"
        self.laptop = Editor(laptop, data_directory(laptop), era)
        for folder in (self.home / "code/a", self.home / "code/b", laptop / "app"):
            folder.mkdir(parents=True)
            (folder / "main.py").touch()
        self.folders = {self.home / "code/a", self.home / "code/b"}
        self._note_paths()
        for number, kind in enumerate(first):
            self.new_chat(kind, number // 2, transcript=number % 2 == 0)
        for which, part in parts:
            self.add_part(which, part)

    def _note_paths(self):
        for folder in self.folders:
            self.paths |= {cursor_id(folder): folder, md5(folder): folder}

    def _name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count:03}"

    # What the user does in Cursor

    @rule(kind=kinds, where=pick, transcript=st.booleans())
    def new_chat(self, kind, where, transcript):
        folder, name = choose(self.folders, where), self._name("chat")
        kind = self.editor.era if kind == "newest" else kind
        self.editor.start_chat(name, kind, folder, transcript=transcript)
        self.chats[name] = Chat(kind, md5(folder) if kind == CLI else cursor_id(folder))
        self._say(name, self.chats[name].place)

    def _say(self, name, place):
        chat, file = self.chats[name], self.paths.get(place, self.home) / "main.py"
        text = f"{self._name('Message ')} on {file}"
        self.editor.say(name, chat.kind, place, text, file)
        self.chats[name] = chat.but(messages=(*chat.messages, text))
        self.written[text] = name
        if files := self.editor.transcripts(name):
            self.transcribed[name] = files[0].read_bytes().splitlines()[-1]

    @rule(which=pick, where=pick)
    def new_message(self, which, where):
        found = self.editor.look()
        if name := choose(found.keys() & self._usable(), which):
            whole = [
                p for p, texts in found[name].items() if tuple(texts) == self.chats[name].messages
            ]
            place, chat = choose(whole, where) or next(iter(found[name])), self.chats[name]
            if self.stopped and self.stopped.arguments[0] == "import":  # it may have brought more
                self.chats[name] = chat.but(messages=tuple(found[name][place]))
            self._say(name, place)

    def _live(self):
        return {name for name, chat in self.chats.items() if not chat.is_deleted and chat.place}

    def _usable(self, *, without=()):
        return {
            name for name in self._live() - self.damaged if self.chats[name].kind not in without
        }

    def _forget(self, name):
        """The user has destroyed the chat."""
        self.written = {text: chat for text, chat in self.written.items() if chat != name}
        self.chats[name] = Chat(self.chats[name].kind, None, is_deleted=True)
        self.damaged.discard(name)

    @rule(which=pick, part=part_kinds)
    @when_idle
    def add_part(self, which, part):
        name = choose(self._usable(without=(TAB, CLI)), which)
        if name is None or (chat := self.chats[name]).place not in self.paths:
            return
        if part == "draft":
            self.chats[name] = chat.but(draft=self._name("Unsent "))
            self.editor.type_draft(name, self.chats[name].draft)
        elif part == "pin" and (self.editor.storage / chat.place / "state.vscdb").exists():
            self.chats[name] = chat.but(is_pinned=True)
            self.editor.pin(name, chat.place)
        elif part == "twin" and not chat.twin:
            text = self._name(TWINS_WORDS)
            self.chats[name], self.written[text] = chat.but(twin=(text,)), name
            self.editor.go_on_in_the_terminal(name, self.paths[chat.place], text)

    @rule(which=pick)
    @when_idle
    def damage_record(self, which):
        if name := choose(self._usable(without=(TAB, CLI)) - self.brought.keys(), which):
            self.editor.damage_record(name)
            self.damaged.add(name)

    @rule()
    def close_cursor(self):
        self.editor.close()

    @rule(which=pick)
    def delete_chat(self, which):
        found = self.editor.look()
        if name := choose((n for n in self._live() if len(found.get(n, ())) == 1), which):
            chat = self.chats[name]
            self.editor.delete(name, chat.kind, next(iter(found[name])))
            self._forget(name)

    @rule(where=pick)
    def open_folder(self, where):
        self.editor.open(choose(self.folders, where))

    @rule(which=pick)
    @when_idle
    def remove_storage_folder(self, which):
        stored = ((self.paths[each.name], each) for each in self.editor.storage.glob("*"))
        for _, directory in filter(None, [choose(stored, which)]):
            shutil.rmtree(directory)
            self.wiped.add(directory.name)
            found = self.editor.look()
            for name, chat in self.chats.items():
                if chat.place == directory.name:
                    self.chats[name] = chat.but(is_pinned=False)
            for name in self._live() - found.keys():
                self.chats[name] = self.chats[name].but(place=None)
                if self.chats[name].kind == TAB:  # its messages were in that folder
                    self.written = {t: chat for t, chat in self.written.items() if chat != name}

    # What the user does to folders

    def _rename(self, old, new):
        new.parent.mkdir(exist_ok=True)
        self.renames.append((old, new, cursor_id(old)))
        old.rename(new)
        self.folders = {
            new / f.relative_to(old) if f.is_relative_to(old) else f for f in self.folders
        }
        self._note_paths()

    def _tops(self):
        return [folder for folder in self.folders if folder.parent == self.home / "code"]

    @rule(which=pick, then=st.sampled_from(["migrate", "migrate", "repair", None]), at=stop)
    @when_idle
    def rename(self, which, then, at):
        self._rename(choose(self.folders, which), self.home / "code" / self._name("p"))
        if then:
            self.migrate(0, at) if then == "migrate" else self.repair(at)

    @rule(which=pick, at=stop)
    @when_idle
    def chain(self, which, at):
        self.rename(which, "migrate", None)
        self._rename(self.renames[-1][1], self.home / "code" / self._name("p"))
        self.migrate(0, at)

    @rule(then_migrate=st.booleans())
    @when_idle
    def swap(self, then_migrate):
        if len(tops := sorted(self._tops())) > 1:
            first, second, aside = *tops[:2], self.home / "code/aside"
            swaps = [(first, second, cursor_id(first)), (second, first, cursor_id(second))]
            for old, new in ((first, aside), (second, first), (aside, second)):
                self._rename(old, new)
            self.renames[-3:] = swaps
            for which in (0, 1) if then_migrate else ():
                self.migrate(which, None)

    @rule(then_migrate=st.booleans(), at=stop)
    @when_idle
    def move_back(self, then_migrate, at):
        for old, new, _ in self.renames[-1:]:
            if new in self.folders and old.parent.exists() and not old.exists():
                self._rename(new, old)
                self.migrate(0, at) if then_migrate else self.editor.open(old)

    @rule(which=pick, into=pick, at=stop)
    @when_idle
    def nest(self, which, into, at):
        old = choose(self._tops(), which)
        if parent := choose((f for f in self.folders if not f.is_relative_to(old)), into):
            self._rename(old, parent / self._name("n"))
            self.migrate(0, at)

    # Commands

    @rule(which=pick, at=stop)
    @when_idle
    def migrate(self, which, at):
        if not self.renames:
            return
        old, new, old_id = self.renames[-1 - which % len(self.renames)]
        is_here = new in self.folders and self._same_folder(old, old_id, new)
        ids = {f: (cursor_id(f), md5(f)) for f in self.folders}
        arrivals = {i for f, both in ids.items() if f.is_relative_to(new) for i in both}
        is_vacated = not old.exists()

        def judge(name, before, after):
            if before.place == old_id and is_here:
                return after == before.but(place=ids[new][0])
            if before.place == md5(old) and is_here and is_vacated:
                return after == before.but(place=md5(new))
            # A command-line chat of a subfolder that is gone follows its parent to a new path.
            is_unknown = not before.place or (before.kind == CLI and before.place not in self.paths)
            may_move = is_unknown or self.paths[before.place].is_relative_to(old)
            is_moved = after.place in arrivals or before.kind == CLI
            return after == before or (may_move and is_moved and after.messages == before.messages)

        self._command(["migrate", old, new], judge, at)

    @staticmethod
    def _same_folder(old, old_id, folder):
        return cursor_id(folder, as_path=old) == old_id

    @rule(at=stop)
    @when_idle
    def repair(self, at):
        self._command(["repair"], self._repair_judge(), at)

    def _repair_judge(self):
        current = {cursor_id(folder) for folder in self.folders}

        def judge(name, before, after):
            may_move = before.kind == CLI or (
                before.place not in current and after.place in current
            )
            return (
                after == before
                or (may_move and after.messages == before.messages)
                or before.place is None
            )

        return judge

    @rule(which=pick, where=pick, at=stop)
    @when_idle
    def attach(self, which, where, at):
        folder = choose(self.folders, where)
        target = cursor_id(folder)
        if chosen := choose(self._usable(without=[CLI]), which):

            def judge(name, before, after):
                return after == (before.but(place=target) if name == chosen else before)

            self._command(["attach", chosen, "--to", folder], judge, at)

    @rule(kind=kinds, again=st.booleans(), where=pick, at=stop, keep_both=st.booleans())
    @when_idle
    def import_chats(self, kind, again, where, at, keep_both):
        source, folder = self.root / "laptop/app", choose(self.folders, where)
        if not (again and self.abroad):
            name, kind = self._name("chat"), self.editor.era if kind == "newest" else kind
            self.laptop.start_chat(name, kind, source, transcript=again)
            self.abroad[name] = Chat(kind, md5(source) if kind == CLI else cursor_id(source))
        name, chat = max(self.abroad.items())
        text = self._name("Abroad ")
        self.laptop.clock = self.editor.clock
        self.laptop.say(name, chat.kind, chat.place, text, source / "main.py")
        self.editor.clock = self.laptop.clock
        self.abroad[name] = chat.but(messages=(*chat.messages, text))
        abroad, places = dict(self.abroad), (cursor_id(folder), md5(folder))
        command = ["import", self.laptop.home, "--map", f"{source}={folder}"]
        command += ["--keep-both"] * keep_both
        self.brought |= abroad
        self.branches |= self._expect_copies(command, abroad)

        def judge(name, before, after):
            if keep_both and (origin := self.branches.get(name)):
                theirs = abroad[origin].messages
                is_behind = theirs[: len(before.messages)] == before.messages or not before.place
                return after == before or (is_behind and after.messages == theirs)
            if name not in abroad or (keep_both and after == before):
                return after == before
            theirs = abroad[name].messages
            if before.place is None:
                is_new = before.is_deleted and not self.editor.transcripts(name)
                return after.messages in (theirs, before.messages) and (
                    not is_new or after.place in places
                )
            is_newer = theirs[: len(before.messages)] == before.messages
            return after == before.but(messages=theirs if is_newer else before.messages)

        self._command(command, judge, at)

    def _expect_copies(self, command, originals):
        plan = json.loads(
            invoke([*command, "--dry-run", "--json", "-q"])[1].partition("\nError")[0]
        )
        copies = {each["to"]: each["from"] for each in plan.get("copies", ())}
        self.brought |= {copy: originals[origin] for copy, origin in copies.items()}
        return copies

    @rule(which=pick, where=pick, at=stop)
    @when_idle
    def copy(self, which, where, at):
        folder = choose(self.folders, where)
        if chosen := choose(self._usable(), which):
            command, original = ["copy", chosen, "--to", folder], self.chats[chosen]
            place = md5(folder) if original.kind == CLI else cursor_id(folder)
            copies = self._expect_copies(command, self.chats)

            def judge(name, before, after):
                return after == (original.but(place=place) if name in copies else before)

            self._command(command, judge, at)

    @rule(which=pick, at=stop)
    @when_idle
    def prune(self, which, at):
        if chosen := choose(self._live(), which):

            def judge(name, before, after):
                return after == (before.but(place=None) if name == chosen else before)

            self._command(
                ["prune", "--chat", chosen, "--archive", self.root / "archive"], judge, at
            )

    @rule(which=pick, other=pick, at=stop)
    @when_idle
    def prune_two_and_undo_the_first(self, which, other, at):
        """What the two chats shared goes only with the second."""
        self.prune(which, None)
        self.prune(other, None)
        self.undo(1, at)

    @rule(which=pick)
    @when_idle
    def destroy(self, which):
        if name := choose(self._live(), which):
            code, output = invoke(["prune", "--chat", name, "--no-archive"])
            seen[f"destroy exit {code}"] += 1
            ruined = [path for path in self.home.rglob("*.ruined.*") if path.name in output]
            assert code == 0 or (code == 3 and (ruined or "can't be seen" in output)), output
            assert code == 3 or not ruined, output
            for path in ruined:  # as it advises
                for file in path.parent.glob(f"{path.name}*"):
                    file.unlink()
            self.final.add(self._log()[0]["id"])
            self._forget(name)
            self.transcribed.pop(name, None)
            for path in self.home.rglob("state.vscdb*"):
                assert f"bubbleId:{name}:".encode() not in path.read_bytes(), path

    @rule()
    @when_idle
    def archive(self):
        before = file_bytes(self.home)
        code, output = invoke(["archive", self.root / "archive"], yes=False)
        assert code in (0, 3) or "nothing to archive" in output, output
        assert file_bytes(self.home) == before

    @rule(which=pick, renames=st.booleans())
    def scheduled_run(self, which, renames):
        """A run of `protect --follow-moves`, which may come while a change is unfinished."""
        if renames and not self.stopped:
            self.rename(which, None, None)
        archive, known = self.root / "archive", {each["id"] for each in self._log()}
        operation = Operation(["migrate"], dict(self.chats), self._repair_judge())
        before = file_bytes(self.home)
        if not archive.exists():  # `protect` makes the first archive, and a run never does
            with open_data() as profile:
                update_archive(profile, archive, self.last_run)
        settings = ProtectionSettings(str(archive), 15, True, "cron", "", None, True, {})
        make_run(locate(), settings, self.last_run, start_waiter=None)
        operations = self._log()
        made = [each["id"] for each in operations if each["id"] not in known]
        seen["moves that a run followed"] += len(made)
        if len(made) > 1:  # the model can't take back a part of one step
            self.final.update(made)
        if made:
            assert not self.stopped
            self._settle(operation, operations)
        else:
            assert file_bytes(self.home) == before
        if not self.stopped and (name := choose(self._usable(without=[CLI]), which)):
            messages = self.chats[name].messages
            assert archived_messages(archive, name)[: len(messages)] == messages

    @rule(which=pick, at=stop)
    @when_idle
    def rescue_from_backup(self, which, at):
        """The user follows the advice to quit Cursor, which overwrites the only copy."""
        in_global_index = self._usable(without=(TAB, LIST, CLI))
        if not (name := choose(in_global_index - self.abroad.keys(), which)):
            return
        whole = self.chats[name]
        self.editor.close()
        self.editor.lose(name, whole.place)
        self.chats[name], self.brought[name] = whole.but(place=None), whole
        command = ["import", f"{self.editor.database}.backup", "--chat", name]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(running, "_evidence_of_cursor", lambda *_: "the model says so")
            assert invoke(command)[0] == 11
        self.editor.close()
        # If nothing is left of its workspace, an import goes by the path, whichever folder has it.
        has_storage = (self.editor.storage / whole.place).exists()
        has_other_chats = any(chat.place == whole.place for chat in self.chats.values())
        folder = self.paths.get(whole.place)
        if folder and folder.exists() and not (has_storage or has_other_chats):
            whole = self.brought[name] = whole.but(place=cursor_id(folder))

        def judge(other, before, after):
            return after == (whole if other == name else before)

        self._command(command, judge, at)

    @rule(loss=st.sampled_from(LOSSES), at=stop)
    @when_idle
    def suffer_a_loss_and_repair(self, loss, at):
        """Cursor can't show the chats meanwhile, so a stopped repair is finished at once."""
        if self.damaged or not self._usable(without=(TAB, CLI)):
            return
        self.editor.close()
        self.editor.suffer(loss)
        assert invoke(["doctor"], yes=False)[0] == 4
        operation = Operation(["repair"], dict(self.chats), self._repair_judge())
        with Trap(Fault.INTERRUPT, at).set():
            code, output = invoke(["repair"])
        seen[f"rescue exit {code}"] += 1
        if code == 130:
            code, output = invoke(["repair"])
        assert code == 0, output
        # Undoing it would bring the loss back, which `tests/rescue` covers.
        self.final.update(each["id"] for each in self._log())
        self._settle(operation, self._log())

    @rule(which=st.sampled_from([0, 0, 0, 1, 1, 2, 3]), at=stop)
    @when_idle
    def undo(self, which, at):
        if self.applied:
            undone = self.applied[-1 - which % len(self.applied)]
            self._command(["undo", undone.number], self._undo_judge(undone), at)

    @rule(work=st.lists(st.tuples(st.integers(0, 5), pick), max_size=4), at=stop)
    @when_idle
    def work_and_undo(self, work, at):
        self._work(work)
        self.undo(0, at)

    @rule(work=st.lists(st.tuples(st.integers(0, 4), pick), max_size=4), by_undoing=st.booleans())
    def work_and_finish(self, work, by_undoing):
        self._work(work)
        self.finish(by_undoing)

    def _work(self, work):
        for action, number in work:
            if action < 3:
                self.new_message(number, action)
            elif action == 3:
                self.new_chat((TAB, "newest")[number % 2], number // 2, transcript=True)
            else:
                (self.delete_chat if action == 4 else self.remove_storage_folder)(number)

    def _undo_judge(self, undone):
        def judge(name, before, after):
            was, left = (self._state(side, name) for side in (undone.before, undone.after))
            if before.is_deleted:  # a removed storage folder takes the sign of a deletion along
                is_unmarked = self.wiped or (self.is_merged and before.kind == TAB)
                return after == before or (was.place and is_unmarked)
            if undone.arguments[0] == "prune" and was != left and not before.place:
                return after == was or bool(self.wiped)
            if before.place is None:  # lost with its storage folder, so the journal may restore it
                return after.messages == before.messages[: len(after.messages)] or after.is_deleted
            if was == left:
                return after == before
            if undone.arguments[0] in ("import", "copy"):
                said = ((each.messages, each.draft, each.twin) for each in (before, left))
                is_unused = len(set(said)) == 1
                went_back = (after.place, after.messages) == (was.place, was.messages) or not (
                    was.place or after.place
                )
                return (is_unused and went_back) or (
                    after == before and (before != left or self.wiped)
                )
            may_stay = was.place is None or was.place in self.wiped or before.place != left.place
            may_stay |= (
                not (self.editor.storage / (was.place or "")).exists() and before.kind != CLI
            )
            went_back = before.but(place=was.place)
            is_pin_lost = was.is_pinned and left.place in self.wiped
            if is_pin_lost and after == went_back.but(is_pinned=True):
                return True  # the pin was lost with its storage folder, and the journal has it
            return after == went_back or (may_stay and after == before)

        return judge

    def _state(self, chats, name):
        return chats.get(name) or Chat(
            self.brought.get(name, self.chats.get(name)).kind, None, is_deleted=True
        )

    def _command(self, arguments, judge, at):
        operation, before = Operation(arguments, dict(self.chats), judge), file_bytes(self.home)
        with Trap(Fault.INTERRUPT, at).set():
            code, output = invoke(arguments)
        seen[f"{arguments[0]} exit {code}"] += 1
        self.is_merged |= "was made again since, so the old one is merged" in " ".join(
            output.split()
        )
        operations = self._log() if code in (0, 130) else []
        if operations and operations[0]["status"] == "unfinished":
            self.stopped = operation
            self.every_chat_is_listed_once_and_whole()
            if at % 4:  # half of the time, Cursor is used at once
                self._work([(at % 5, at % 7), (at % 3, at % 11), (0, at % 9)])
        elif code == 0 or (code == 130 and file_bytes(self.home) != before):
            self._settle(operation, operations)
        else:
            assert code in (1, 2, 130), output
            assert file_bytes(self.home) == before, output
            assert "safely" not in output, output
            assert code == 130 or arguments[0] == "migrate" or "Undo it first" in output, output

    def _log(self):
        return json.loads(invoke(["log", "--json"], yes=False)[1])["operations"]

    def _settle(self, operation, operations):
        found = self.editor.look()
        parts = self.editor.other_parts({name: min(places) for name, places in found.items()})
        for name in {*self.chats, *found}:
            before, places = self._state(self.chats, name), found.get(name, {})
            assert len(places) <= 1, f"{name} is listed under {list(places)}"
            after = before.but(place=None)
            for place, texts in places.items():
                after = Chat(before.kind, place, tuple(texts), **parts[name])
            assert operation.judge(name, before, after), (name, before, after)
            if operation.arguments[0] == "undo" and before.place and not after.place:
                was = self._state(self._undone(operation).before, name)
                after = was.but(place=None) if name in self.brought else after
            if after.messages != before.messages or not after.place:
                self.transcribed.pop(name, None)
            self.chats[name] = after
        operation.after = dict(self.chats)
        known = {each.number for each in self.applied}
        in_effect = [
            each["id"]
            for each in operations
            if each["status"] == "applied"
            and each["command"] != "undo"
            and each["id"] not in self.final
        ]
        self.applied = [each for each in self.applied if each.number in in_effect]
        if in_effect and in_effect[0] not in known:
            operation.number = in_effect[0]
            self.applied.append(operation)

    def _undone(self, undo):
        return next((each for each in self.applied if each.number == undo.arguments[1]), undo)

    @rule(by_undoing=st.booleans())
    def finish(self, by_undoing):
        """The same command finishes it, or names `undo`, which then works."""
        operation, self.stopped = self.stopped, None
        if operation is None:
            return
        is_undo = operation.arguments[0] == "undo"
        before = file_bytes(self.home)
        code, output = (1, "cursorkit undo") if by_undoing else invoke(operation.arguments)
        seen[f"finish exit {code}"] += not by_undoing
        if code != 0:
            assert "cursorkit undo" in output, output
            assert file_bytes(self.home) == before
            code, output = invoke(["undo"])
            assert code == 0, output
        judge, started = operation.judge, operation.before
        is_rolled_back = not is_undo and "Undo operation" in output

        def allowing_for_later_work(name, before, after):
            if before.is_deleted and name in started and not started[name].is_deleted:
                return after == before or name in self.brought
            if before != self._state(started, name):
                return (
                    after.place is not None
                    and after.messages[: len(before.messages)] == before.messages
                )
            return after == before if is_rolled_back else judge(name, before, after)

        operation.judge = allowing_for_later_work
        used = {n: c for n, c in self.chats.items() if c != self._state(started, n)}
        operation.before = started | used
        self._settle(operation, self._log())

    @rule()
    def another_write_is_refused(self):
        if self.stopped is None:
            return
        before = file_bytes(self.home)
        code, output = invoke(["attach", "chat", "--to", self.home])
        assert (code, "is unfinished" in output) == (1, True), output
        assert file_bytes(self.home) == before

    @invariant()
    def every_chat_is_listed_once_and_whole(self):
        found = self.editor.look()
        for name, chat in self.chats.items():
            places = {place: tuple(texts) for place, texts in found.get(name, {}).items()}
            if self.stopped is None:
                assert places == ({chat.place: chat.messages} if chat.place else {}), name
            elif self.stopped.arguments[:3] == ["prune", "--chat", name] and not places:
                assert self.stopped.before[name].messages == archived_messages(
                    self.root / "archive", name
                )
            elif chat.place and not (name in self.brought and self.stopped.arguments[0] == "undo"):
                assert any(t[: len(chat.messages)] == chat.messages for t in places.values()), name
        for name, line in self.transcribed.items() if self.stopped is None else ():
            assert any(line in file.read_bytes() for file in self.editor.transcripts(name)), name
        places = {name: chat.place for name, chat in self.chats.items() if chat.place}
        for name, parts in self.editor.other_parts(places).items() if not self.stopped else ():
            assert self.chats[name] == self.chats[name].but(**parts), name

    @invariant()
    def every_message_can_be_reached(self):
        """In a database that Cursor reads, or by a search of an archive."""
        databases = [*self.home.rglob("state.vscdb"), *self.home.rglob("store.db")]
        stored = "".join(str(rows(path)) for path in databases)
        archives = [marker.parent for marker in self.root.rglob("cursorkit-archive.json")]
        for text in self.written:
            words = text.partition(" on ")[0]
            searches = (["search", words, "--data", root, "--json"] for root in archives)
            assert words in stored or any(has_matches(each) for each in searches), text


@pytest.mark.parametrize("number", range(SEEDS))
def test_chats_are_conserved(number, quick_writes, request):
    if number % 2:
        request.getfixturevalue("in_bulk")
    limits = settings(
        max_examples=SEQUENCES // SEEDS,
        stateful_step_count=16,
        derandomize=False,
        phases=[Phase.generate],  # shrinking takes minutes, and the sequences are short
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(number)(Machine), settings=limits)
    print(f"\n{dict(sorted(seen.items()))}")


@pytest.mark.parametrize("at", range(8, 24, 4))
def test_undoing_the_import_of_a_deleted_chat_takes_it_off_its_list_first(at, quick_writes):
    machine = Machine()
    machine.start(era=LIST, first=[])
    machine.import_chats(kind="newest", again=False, where=0, at=None, keep_both=False)
    machine.delete_chat(which=0)
    machine.import_chats(kind="newest", again=True, where=0, at=None, keep_both=False)
    machine.undo(which=0, at=at)
    machine.every_chat_is_listed_once_and_whole()
    machine.teardown()


def test_undoing_a_move_returns_a_pin_that_was_lost_with_the_new_storage_folder(quick_writes):
    machine = Machine()
    machine.start(era=TABLE, first=["newest"], parts=[(0, "pin")])
    (name,) = machine.chats
    pinned = machine.chats[name]
    machine.rename(which=0, then="migrate", at=None)
    machine.remove_storage_folder(which=0)
    assert not machine.chats[name].is_pinned
    machine.undo(which=0, at=None)
    assert machine.chats[name] == pinned
    machine.teardown()
