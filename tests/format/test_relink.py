import pytest

from cursorkit.format.links import Relinker
from cursorkit.format.model import Workspace
from cursorkit.paths.location import Location, Platform
from cursorkit.paths.mapping import PathMap


@pytest.mark.parametrize("count", [1, 50])
def test_a_draft_that_names_its_workspace_by_id_alone_is_rebound(count):
    targets = {f"{n:032x}": Workspace("f" * 32, Location("/p/shop")) for n in range(count)}
    relinker = Relinker(
        PathMap([(Location("/p/app"), Location("/p/shop"))], Platform.LINUX), targets
    )
    draft = b'{"workspaceIdentifier":{"id":"%s"}}'
    assert relinker.data(draft % (b"0" * 32)) == draft % (b"f" * 32)
    assert relinker.data(draft % (b"e" * 32)) == draft % (b"e" * 32)
