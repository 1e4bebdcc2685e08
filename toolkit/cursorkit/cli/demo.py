import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from cursorkit.cli.options import data_command
from cursorkit.cli.run import Run
from cursorkit.errors import CursorkitError
from cursorkit.sample.demo import build_demo_home
from cursorkit.text.wording import command_line


@dataclass(frozen=True)
class DemoStep:
    command: str
    exit_code: int
    output: str


@dataclass
class Demo:
    steps: list[DemoStep] = field(default_factory=list)


@dataclass
class _Stage:
    """Runs the real command, as another process, on the sample and nothing else."""

    run: Run
    home: Path
    demo: Demo

    def say(self, text: str) -> None:
        if not self.run.json:
            self.run.printer.echo(text)

    def cursorkit(self, *arguments: str, inside: str = "code", expect: int = 0) -> None:
        environment = os.environ | {
            "CURSORKIT_DATA": str(self.home),
            "CURSORKIT_STATE_DIR": str(self.home / "state"),
            "PYTHONIOENCODING": "utf-8",
        }
        done = subprocess.run(
            [sys.executable, "-m", "cursorkit", *arguments],
            cwd=self.home / inside,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            check=False,
        )
        is_table = arguments[0] in ("chats", "inventory")
        output = (
            done.stdout if is_table else done.stdout.replace(f" {self.home}{os.sep}", f" ~{os.sep}")
        )
        step = DemoStep(command_line(*arguments), done.returncode, output)
        self.demo.steps.append(step)
        self.say(f"$ {step.command}\n{step.output}")
        if done.returncode != expect:
            raise CursorkitError(
                f"The demo stopped: `{step.command}` exited with {done.returncode}."
            )


@data_command("demo", example="cursorkit demo", result=Demo)
def command(run: Run) -> None:
    """Run the main commands on a sample profile in a temporary directory.

    Your own data is neither read nor changed, whatever --data says.
    """
    with tempfile.TemporaryDirectory(prefix="cursorkit-demo-") as directory:
        home = Path(directory).resolve()
        build_demo_home(home)
        stage = _Stage(run, home, Demo())
        (home / "code" / "app").rename(home / "code" / "shop")
        stage.say("# The folder code/app has been renamed to code/shop, and its chats are gone.")
        stage.say("# Inside it, one command works out the old path and shows what would change.\n")
        stage.cursorkit("migrate", "--dry-run", inside="code/shop")
        stage.say("# Say yes, and the chats are back.\n")
        stage.cursorkit("migrate", "--yes", inside="code/shop")
        stage.cursorkit("chats")
        stage.say("# Every change can be taken back.\n")
        stage.cursorkit("undo", "--yes")
        stage.say("# Now the chats are stranded again, as inventory and doctor both show.\n")
        stage.cursorkit("inventory")
        stage.cursorkit("doctor", expect=4)
    run.finish(
        stage.demo, lambda: "The sample profile has been removed. Your own data was not touched."
    )
