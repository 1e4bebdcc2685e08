"""Each stored format refuses the same bad descriptions, and names the file."""

import json
import shutil
from pathlib import Path

import pytest

from cursorkit.change.waiting import read_waiting
from cursorkit.errors import CursorkitError, JournalError
from cursorkit.format.stores.recovered import Provenance
from tests.support import ROOT

FIXTURES = ROOT / "fixtures"
FLAWS = {
    "newer": ({"version": 99}, "format version 99"),
    "version 0": ({"version": 0}, "no format version"),
    "version as text": ({"version": "1"}, "no format version"),
    "another format": ({"format": "other"}, "its format is not"),
    "a member of another type": ({"tool_version": 7}, "tool_version"),
    "not an object": ("[]", "its format is not"),
    "nested too deep": ("[" * 200_000, "damaged"),
}


@pytest.fixture(params=["archive", "snapshot", "journal"])
def stored(request, tmp_path, sample, run):
    """The file that describes it, and a command that has to read that."""
    if request.param == "journal":
        sample.chat(sample.project("app"))
        app = sample.home / "app"
        run("migrate", app, app.rename(app.with_name("shop")), "--yes")
        journal = run.json("log")["operations"][0]["journal"]
        return Path(journal, "operation.json"), ["undo", "--yes"]
    folder = shutil.copytree(FIXTURES / f"{request.param}-v1", tmp_path / "stored")
    (file,) = folder.glob("cursorkit-*.json")
    return file, ["chats", "--data", folder]


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_bad_description_is_refused(stored, flaw, run):
    (file, command), (change, cause) = stored, FLAWS[flaw]
    is_text = isinstance(change, str)
    file.write_text(change if is_text else json.dumps(json.loads(file.read_bytes()) | change))
    error = run(*command, code=1).stderr
    assert file.name in error
    assert cause in error


@pytest.mark.parametrize("flaw", ["newer", "version 0", "nested too deep"])
def test_a_bad_waiting_change_is_refused(tmp_path, flaw):
    change, file = FLAWS[flaw][0], tmp_path / "waiting.json"
    good = json.loads((FIXTURES / "waiting-v1.json").read_bytes())
    file.write_text(change if isinstance(change, str) else json.dumps(good | change))
    with pytest.raises(JournalError, match="Upgrade" if flaw == "newer" else "Delete it"):
        read_waiting(file)


@pytest.mark.parametrize(("version", "advice"), [(99, "Upgrade"), (0, "again"), ("1", "again")])
def test_recovery_output_of_a_bad_version_is_refused(tmp_path, version, advice):
    header = {"format": "cursorkit-recovery", "version": version}
    (tmp_path / "provenance.jsonl").write_text(json.dumps(header) + "\n")
    with pytest.raises(CursorkitError, match=advice):
        Provenance(tmp_path)
