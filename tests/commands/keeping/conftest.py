import pytest


@pytest.fixture(autouse=True)
def _quick(quick_writes):
    pass


@pytest.fixture
def vault(tmp_path):
    """Where an archive goes."""
    return tmp_path / "vault"
