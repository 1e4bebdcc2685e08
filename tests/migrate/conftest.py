from tests.change.conftest import quick_writes  # noqa: F401
