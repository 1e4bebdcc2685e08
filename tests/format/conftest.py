import pytest

from tests.homes import Home


@pytest.fixture
def other(tmp_path):
    """Another machine's home, with one workspace and no chats."""
    other = Home(tmp_path / "other")
    other.workspace()
    return other
