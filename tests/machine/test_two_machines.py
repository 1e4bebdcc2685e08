"""Two machines that keep importing each other's archives lose nothing, and converge."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.change.crashing import invoke
from tests.machine.choices import SEQUENCES, choose, pick
from tests.machine.editor import CLI, GLOBAL_LIST, LIST, TAB, TABLE, Editor
from tests.support import data_directory

side = st.integers(0, 1)


def is_start(part, whole):
    return whole[: len(part)] == part


class TwoMachines(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root, self.count = Path(tempfile.mkdtemp(dir=os.getcwd())).resolve(), 0
        self.kinds, self.events = {}, 0

    @initialize(
        era=st.sampled_from([LIST, GLOBAL_LIST, TABLE]),
        kind=st.sampled_from([None, None, TAB, CLI]),
    )
    def start(self, era, kind):
        self.editors, self.kind = [], kind or era
        for name in "ab":
            for folder in ("app", "fork"):
                (self.root / name / "code" / folder).mkdir(parents=True)
            self.editors.append(Editor(self.root / name, data_directory(self.root / name), era))
        self.editors[0].start_chat(
            "chat", self.kind, self.editors[0].home / "code/app", transcript=False
        )
        self.say(0, 0)
        self.sync(1)

    def _run(self, *arguments):
        code, output = invoke(arguments)
        assert code == 0, output

    def _chats(self, where):
        found = self.editors[where].look()
        assert all(len(places) == 1 for places in found.values())
        return {name: (*places, *map(tuple, places.values())) for name, places in found.items()}

    def _texts(self, where):
        return [texts for _, texts in self._chats(where).values()]

    def _editor(self, where):
        self.editors[where].clock = max(each.clock for each in self.editors)
        return self.editors[where]

    @rule(where=side, which=pick)
    def say(self, where, which):
        chats, editor = self._chats(where), self._editor(where)
        name, self.count = choose(chats, which), self.count + 1
        editor.say(
            name,
            self.kind,
            chats[name][0],
            f"Message {self.count}.",
            editor.home / "code/app/main.py",
        )

    @rule(where=side, which=pick)
    def go_back_and_say(self, where, which):
        chats = self._chats(where)
        name = choose(chats, which)
        if self.kind not in (TAB, CLI) and len(chats[name][1]) > 1:
            self._editor(where).cut_short(name, chats[name][0])
            self.say(where, which)

    @rule(where=side, which=pick)
    def copy(self, where, which):
        home, before = self.editors[where].home, len(self._chats(where))
        self._run(
            "copy", choose(self._chats(where), which), "--to", home / "code/fork", "--data", home
        )
        self.events += len(self._chats(where)) - before

    @rule(where=side)
    def sync(self, where):
        here, there = (self.editors[each].home for each in (where, 1 - where))
        before, offered = self._chats(where), self._texts(1 - where)
        shared = self.root / f"shared-{there.name}"
        self._run("archive", shared, "--data", there)
        self._run(
            "import",
            shared,
            "--keep-both",
            "--skip-deleted",
            "--map",
            f"{there}={here}",
            "--data",
            here,
        )
        after = self._chats(where)
        for name, (place, texts) in before.items():
            assert after[name][0] == place
            assert is_start(texts, after[name][1])
        assert all(any(is_start(texts, held) for held in self._texts(where)) for texts in offered)

    def teardown(self):
        try:
            if self.count:
                self._converge()
        finally:
            shutil.rmtree(self.root)

    def _converge(self):
        self.sync(0)
        self.sync(1)
        settled = [self._chats(0), self._chats(1)]
        self.sync(0)
        self.sync(1)
        assert [self._chats(0), self._chats(1)] == settled
        for texts in map(self._texts, (0, 1)):
            ends = {
                each for each in texts if not any(is_start(each, o) and each != o for o in texts)
            }
            assert len(texts) <= (len(ends) + self.count * bool(self.events)) * (1 + self.events)


@pytest.mark.parametrize("number", range(2))
def test_two_machines_converge(number, quick_writes):
    limits = settings(
        max_examples=SEQUENCES // 8,
        stateful_step_count=12,
        derandomize=False,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(number)(TwoMachines), settings=limits)
