import pytest

from tests.salvage.truth import Store


@pytest.fixture
def new_store(tmp_path):
    """Makes a database that remembers what it was given."""
    stores = []

    def make(**settings):
        stores.append(Store(tmp_path / f"live-{len(stores)}" / "state.vscdb", **settings))
        return stores[-1]

    yield make
    for store in stores:
        store.close()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
