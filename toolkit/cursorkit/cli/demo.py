"""Defines the `demo` command, which runs the main commands on a sample profile."""

import os
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.errors import CursorkitError
from cursorkit.sample.demo import build_demo_home
from cursorkit.system.host import python_program
from cursorkit.text.wording import command_line


@dataclass(frozen=True)
class DemoStep:
    """Records one command that the demo ran, with its exit code and output."""

    command: str
    exit_code: int
    output: str


@dataclass
class Demo:
    """Lists the commands that the demo ran, in order."""

    steps: list[DemoStep] = field(default_factory=list)


@dataclass
class _DemoRunner:
    """Runs real cursorkit commands, each in its own process, on the sample profile only."""

    run: Run
    home: Path
    demo: Demo

    def narrate(self, text: str) -> None:
        """Prints text for the user who watches the demo, unless the output is JSON."""
        if not self.run.json:
            self.run.printer.echo(text)

    def run_command(self, *arguments: str, inside: str = "code", expect: int = 0) -> None:
        """Runs cursorkit in the sample's folder `inside`, and records and prints its output.

        Raises `CursorkitError` unless the exit code is `expect`.
        """
        environment = os.environ | {
            "CURSORKIT_DATA": str(self.home),
            "CURSORKIT_STATE_DIR": str(self.home / "state"),
            "PYTHONIOENCODING": "utf-8",
        }
        process = subprocess.run(
            [python_program(), "-m", "cursorkit", *arguments],
            cwd=self.home / inside,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            check=False,
        )
        is_table = arguments[0] in ("chats", "inventory")
        output = process.stdout
        if not is_table:
            output = output.replace(f" {self.home}{os.sep}", f" ~{os.sep}")
        step = DemoStep(command_line(*arguments), process.returncode, output)
        self.demo.steps.append(step)
        self.narrate(f"$ {step.command}\n{step.output}")
        if process.returncode != expect:
            raise CursorkitError(
                f"The demo stopped: `{step.command}` exited with {process.returncode}."
            )


@data_command("demo", example="cursorkit demo", result=Demo)
def command(run: Run) -> None:
    """Run the main commands on a sample profile in a temporary directory.

    Your own data is neither read nor changed, whatever --data says.
    """
    with tempfile.TemporaryDirectory(prefix="cursorkit-demo-") as directory:
        home = Path(directory).resolve()
        build_demo_home(home)
        runner = _DemoRunner(run, home, Demo())
        (home / "code" / "app").rename(home / "code" / "shop")
        runner.narrate(
            "# The folder code/app has been renamed to code/shop, and its chats are gone."
        )
        runner.narrate(
            "# Inside it, one command works out the old path and shows what would change.\n"
        )
        runner.run_command("migrate", "--dry-run", inside="code/shop")
        runner.narrate("# Say yes, and the chats are back.\n")
        runner.run_command("migrate", "--yes", inside="code/shop")
        runner.run_command("chats")
        runner.narrate("# Every change can be taken back.\n")
        runner.run_command("undo", "--yes")
        runner.narrate("# Now the chats are stranded again, as inventory and doctor both show.\n")
        runner.run_command("inventory")
        runner.run_command("doctor", expect=4)
    run.finish(
        runner.demo, lambda: "The sample profile has been removed. Your own data was not touched."
    )
