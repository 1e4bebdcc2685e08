import pytest

from cursorkit.paths.location import Platform
from cursorkit.sample.builder import SampleHome


@pytest.fixture
def laptop(tmp_path):
    return SampleHome(tmp_path / "laptop", platform=Platform.WINDOWS)


@pytest.fixture
def shop(home):
    (home / "shop").mkdir()
    return home / "shop"
