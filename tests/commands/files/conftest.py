import pytest

from tests.commands.files.recording import PATH, Data


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Another Linux machine's home, with one project."""
    data = Data(tmp_path / "theirs")
    monkeypatch.setenv("CURSORKIT_DATA", str(data.root))
    return data


@pytest.fixture
def versions(run):
    """Of each version of a file, newest first: its text and the named members."""

    def versions(*members, path=PATH, flags=()):
        found = run.json("files", path, *flags)["versions"]
        texts = [run("files", path, "--show", v["id"], *flags).stdout_bytes.decode() for v in found]
        pairs = zip(texts, found, strict=True)
        return [(text, *map(v.get, members)) if members else text for text, v in pairs]

    return versions
