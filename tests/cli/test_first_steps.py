"""Slips that a newcomer makes."""

import pytest
from click.testing import CliRunner

from cursorkit.sample.__main__ import main as build_sample
from tests.support import sql


def test_the_sample_fills_an_empty_directory_once(home, run):
    def code(*words):
        return CliRunner().invoke(build_sample, words, catch_exceptions=False).exit_code

    assert code(str(home), "amiga") == 2
    assert code("--help") == 0
    assert not (home.parent / "--help").exists()
    assert (code(str(home)), code(str(home))) == (0, 1)
    assert len(run.json("chats")["conversations"]) == 4


@pytest.mark.parametrize("command", ["export", "snapshot", "recover", "report"])
def test_a_destination_below_a_file_is_refused(sample, tmp_path, run, command):
    sample.chat(sample.project("app"))
    (tmp_path / "file").touch()
    assert "file is not a directory" in run(command, "file/a/b", code=1).stderr


def test_a_recovery_that_finds_nothing_points_to_no_rows(sample, run):
    sql(sample.database, "VACUUM")
    assert "Where each row" not in run("recover", "found").stdout
