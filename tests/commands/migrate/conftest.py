from tests.change.conftest import _quick  # noqa: F401
