"""Each stored format refuses the same bad descriptions, and names the file."""

import json
import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[2] / "fixtures"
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
