import pytest


@pytest.fixture
def vault(tmp_path):
    """Where an archive goes."""
    return tmp_path / "vault"
