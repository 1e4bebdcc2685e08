"""The small profile that the demo and the recipes work on."""

from pathlib import Path

from cursorkit.paths.platform import Platform
from cursorkit.sample import rows
from cursorkit.sample.builder import Era, SampleHome


def build_demo_home(
    home: Path, platform: Platform | None = None, *, has_chats: bool = True
) -> SampleHome:
    """Projects `code/app` and `code/api`, with real folders unless it is another system's home."""
    sample = SampleHome(home, platform=platform)
    if platform is None:
        app, api = sample.project("code/app"), sample.project("code/api")
    else:
        root = "c:/Users/me" if platform is Platform.WINDOWS else "/Users/me"
        app, api = sample.open(f"{root}/code/app"), sample.open(f"{root}/code/api")
    if not has_chats:
        return sample
    checkout = sample.chat(app, "Add a checkout page")
    sample.transcript(app, checkout, "Add a checkout page", "Done.")
    sample.chat(app, "Fix the cart total")
    sample.chat(api, "Rate-limit the login route", era=Era.WORKSPACE_LIST)
    clean_build = [
        rows.user("The build is stale. Clean it and build again."),
        rows.tool("run_terminal_command_v2", {"command": "rm -rf dist && make"}, {"output": "ok"}),
        rows.assistant("It builds cleanly now."),
    ]
    sample.chat(api, "Clean the build", clean_build)
    return sample
