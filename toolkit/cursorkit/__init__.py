"""Make Cursor's chat history follow a moved project; inspect and recover its data.

The names in `__all__` are the public API. Everything else may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from cursorkit.version import __version__

if TYPE_CHECKING:
    from cursorkit.change.apply import apply_plan
    from cursorkit.change.plan import Plan
    from cursorkit.change.preview import Preview, preview_plan
    from cursorkit.change.undo import plan_undo
    from cursorkit.errors import CursorkitError
    from cursorkit.history.model import Conversation, Message
    from cursorkit.jobs.diff import Diff, diff_profiles
    from cursorkit.jobs.inventory import Inventory, take_inventory
    from cursorkit.jobs.migrate.command import plan_migration
    from cursorkit.profile import Profile, open_data

__all__ = [
    "Conversation",
    "CursorkitError",
    "Diff",
    "Inventory",
    "Message",
    "Plan",
    "Preview",
    "Profile",
    "__version__",
    "apply_plan",
    "diff_profiles",
    "open_data",
    "plan_migration",
    "plan_undo",
    "preview_plan",
    "take_inventory",
]

# Imported on first use, so that the command starts quickly.
_HOMES = {
    "errors": ("CursorkitError",),
    "profile": ("Profile", "open_data"),
    "history.model": ("Conversation", "Message"),
    "change.plan": ("Plan",),
    "change.preview": ("Preview", "preview_plan"),
    "change.apply": ("apply_plan",),
    "change.undo": ("plan_undo",),
    "jobs.inventory": ("Inventory", "take_inventory"),
    "jobs.migrate.command": ("plan_migration",),
    "jobs.diff": ("Diff", "diff_profiles"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module 'cursorkit' has no attribute '{name}'")
