"""Is the program that the scheduler starts, with the path of a protection's settings."""

import gc
import signal
import sys
from typing import TYPE_CHECKING

from cursorkit.commands.protect.scheduled_run import run_on_schedule
from cursorkit.errors import CursorkitError
from cursorkit.protection.settings import ProtectionFiles, restore_environment
from cursorkit.system.files import native_path

if TYPE_CHECKING:
    from cursorkit.change.plan.model import Plan
    from cursorkit.change.waiting import Planner


def _start_waiter(plan: "Plan", planner: "Planner") -> None:
    """Starts the process that makes a move once Cursor has quit."""
    from cursorkit.cli.waiter import start_waiter

    start_waiter(plan, planner, [plan.intent.command, *plan.intent.arguments], is_automatic=True)


def main(settings_file: str) -> int:
    """Makes a run if one is due. Returns 1 if it failed, for the scheduler's own log."""
    files = ProtectionFiles(native_path(settings_file).parent)
    settings = files.read_settings()
    if settings is None:
        return 0
    restore_environment(settings.environment)
    record = run_on_schedule(files, _start_waiter)
    return 1 if record and record.problem else 0


if __name__ == "__main__":
    gc.set_threshold(100_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that private copies are removed
    try:
        exit_code = main(sys.argv[1])
    except CursorkitError as error:
        sys.exit(str(error))
    gc.freeze()
    sys.exit(exit_code)
