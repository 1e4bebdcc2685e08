"""Installs and removes the scheduled job, for this user alone, with the system's own scheduler."""

import os
import plistlib
import shlex
import shutil
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from xml.sax.saxutils import escape

from cursorkit.errors import CursorkitError
from cursorkit.paths.location import Platform
from cursorkit.protection.settings import ProtectionFiles
from cursorkit.system import disk, host
from cursorkit.system.files import without_long_path_prefix
from cursorkit.system.host import python_program

_JOB_MODULE = "cursorkit.cli.scheduled"
_DESCRIPTION = "Back up the chats of the Cursor editor"
_SECONDS_TO_ANSWER = 60


def job_program() -> str:
    """Returns the Python that a job starts. On Windows, that is the one which opens no window."""
    windowless = Path(python_program()).with_name("pythonw.exe")
    if host.platform() is Platform.WINDOWS and windowless.exists():
        return str(windowless)
    return python_program()


@dataclass(frozen=True)
class ScheduledJob:
    """Says what a scheduler is to start, and how often."""

    program: str
    files: ProtectionFiles
    minutes: int
    """The time between two starts, which divides an hour."""

    @property
    def command(self) -> list[str]:
        """Returns the program and its arguments."""
        settings = without_long_path_prefix(str(self.files.settings))
        return [self.program, "-P", "-m", _JOB_MODULE, settings]

    @property
    def shell_command(self) -> str:
        """Returns the command for `sh`, with all that it prints going to the error log."""
        return f"{shlex.join(self.command)} >{shlex.quote(str(self.files.error_log))} 2>&1"


def _ask(*command: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """Runs a scheduler's own tool. A tool that is absent or hangs counts as having failed."""
    environment = {**os.environ, "LC_ALL": "C"}
    try:
        return subprocess.run(
            command,
            input=given,
            env=environment,
            capture_output=True,
            timeout=_SECONDS_TO_ANSWER,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, b"", os.fsencode(str(error)))


def _refusal(answer: subprocess.CompletedProcess[bytes]) -> CursorkitError:
    """Returns the error for a scheduler's tool that has failed, with what the tool said."""
    said = " ".join((answer.stderr or answer.stdout).decode(errors="replace").split())
    return CursorkitError(
        f"`{' '.join(answer.args[:3])}` failed: {said or f'exit code {answer.returncode}'} "
        "Fix that, and run the command again."
    )


def _require(*command: str, given: bytes = b"") -> None:
    """Runs a scheduler's own tool, and raises `CursorkitError` if it fails."""
    answer = _ask(*command, given=given)
    if answer.returncode:
        raise _refusal(answer)


class Scheduler(ABC):
    """Manages the one job that protects a data directory."""

    name: ClassVar[str]
    title: ClassVar[str]
    """What messages call the job."""

    def __init__(self, files: ProtectionFiles) -> None:
        self.job_name = f"cursorkit-protect-{files.directory.name[:8]}"

    @abstractmethod
    def install(self, job: ScheduledJob) -> None:
        """Installs the job, in the place of any earlier one."""

    @abstractmethod
    def remove(self) -> None:
        """Removes the job, if it is there."""

    @abstractmethod
    def is_installed(self) -> bool:
        """Returns True if the scheduler has the job."""

    def why_idle(self) -> str | None:
        """Returns a sentence if the scheduler itself is known not to be running."""
        return None


class Launchd(Scheduler):
    """Schedules the job on macOS, as a launch agent."""

    name = "launchd"
    title = "a launchd agent"

    @property
    def file(self) -> Path:
        """Returns the path of the agent's property list."""
        return Path.home() / "Library" / "LaunchAgents" / f"{self.job_name}.plist"

    @property
    def _domain(self) -> str:
        """Returns launchd's name for this user's desktop session."""
        return f"gui/{Path.home().stat().st_uid}"

    def install(self, job: ScheduledJob) -> None:
        """Writes the property list, and has launchd load it."""
        agent = {
            "Label": self.job_name,
            "ProgramArguments": job.command,
            # Unlike StartInterval, this makes up for a start that fell into sleep.
            "StartCalendarInterval": [{"Minute": minute} for minute in range(0, 60, job.minutes)],
            "RunAtLoad": True,
            "ProcessType": "Background",
            "LowPriorityIO": True,
            "Nice": 10,
            "AbandonProcessGroup": True,  # a move may be waiting for Cursor to quit
            "StandardErrorPath": str(job.files.error_log),
        }
        self.remove()
        self.file.parent.mkdir(parents=True, exist_ok=True)
        disk.write_file(self.file, plistlib.dumps(agent))
        self.file.chmod(0o644)  # launchd refuses a file that others may write to
        _require("launchctl", "bootstrap", self._domain, str(self.file))

    def remove(self) -> None:
        """Unloads the agent, and deletes its property list."""
        _ask("launchctl", "bootout", f"{self._domain}/{self.job_name}")  # it may not be loaded
        self.file.unlink(missing_ok=True)

    def is_installed(self) -> bool:
        """Returns True if the property list is in its place."""
        return self.file.exists()


_TASK = """<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>{description}</Description></RegistrationInfo>
  <Triggers>
    <TimeTrigger>
      <StartBoundary>2020-01-01T00:00:00</StartBoundary>
      <Repetition><Interval>PT{minutes}M</Interval></Repetition>
    </TimeTrigger>
  </Triggers>
  <Principals>
    <Principal id="Author">
      <LogonType>InteractiveToken</LogonType>
      <RunLevel>LeastPrivilege</RunLevel>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <StartWhenAvailable>true</StartWhenAvailable>
    <Priority>7</Priority>
  </Settings>
  <Actions Context="Author">
    <Exec><Command>{program}</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"""


class TaskScheduler(Scheduler):
    """Schedules the job on Windows, as a task that runs while the user is logged on."""

    name = "task-scheduler"
    title = "a Task Scheduler task"

    def install(self, job: ScheduledJob) -> None:
        """Creates the task from XML, since only that form can let it run on battery."""
        program, *arguments = job.command
        task = _TASK.format(
            description=_DESCRIPTION,
            minutes=job.minutes,
            program=escape(f'"{program}"'),
            arguments=escape(subprocess.list2cmdline(arguments)),
        )
        file = job.files.directory / "task.xml"
        try:
            file.write_text(task, encoding="utf-16")
            _require("schtasks", "/Create", "/TN", self.job_name, "/XML", str(file), "/F")
        finally:
            file.unlink(missing_ok=True)

    def remove(self) -> None:
        """Deletes the task."""
        if self.is_installed():
            _require("schtasks", "/Delete", "/TN", self.job_name, "/F")

    def is_installed(self) -> bool:
        """Returns True if Task Scheduler knows the task."""
        return _ask("schtasks", "/Query", "/TN", self.job_name).returncode == 0


_SERVICE = """[Unit]
Description={description}

[Service]
Type=oneshot
ExecStart=/bin/sh -c "exec {command}"
Nice=19
IOSchedulingClass=best-effort
IOSchedulingPriority=7
# A move may be waiting for Cursor to quit.
KillMode=process
"""
_TIMER = """[Unit]
Description={description}

[Timer]
OnCalendar={calendar}
Persistent=true
AccuracySec=10s

[Install]
WantedBy=timers.target
"""
_SYSTEMD_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$"})


class Systemd(Scheduler):
    """Schedules the job on Linux, as a timer in the user's own session of systemd."""

    name = "systemd"
    title = "a systemd user timer"

    @staticmethod
    def has_session() -> bool:
        """Returns True if this user has a session of systemd that answers."""
        return _ask("systemctl", "--user", "show-environment").returncode == 0

    def unit(self, kind: str) -> Path:
        """Returns the path of the job's `service` or `timer` file."""
        configuration = host.path_from_environment("XDG_CONFIG_HOME") or Path.home() / ".config"
        return configuration / "systemd" / "user" / f"{self.job_name}.{kind}"

    def install(self, job: ScheduledJob) -> None:
        """Writes the two units, and starts the timer."""
        # The command goes through `sh`, since systemd refuses a program whose path has a quote.
        command = job.shell_command.translate(_SYSTEMD_ESCAPES)
        calendar = "hourly" if job.minutes == 60 else f"*:0/{job.minutes}"
        units = {
            "service": _SERVICE.format(description=_DESCRIPTION, command=command),
            "timer": _TIMER.format(description=_DESCRIPTION, calendar=calendar),
        }
        for kind, text in units.items():
            self.unit(kind).parent.mkdir(parents=True, exist_ok=True)
            disk.write_file(self.unit(kind), os.fsencode(text))
            self.unit(kind).chmod(0o644)
        _require("systemctl", "--user", "daemon-reload")
        _require("systemctl", "--user", "enable", "--now", self.unit("timer").name)

    def remove(self) -> None:
        """Stops the timer and deletes the units. That works without a session too."""
        timer = self.unit("timer")
        _ask("systemctl", "--user", "disable", "--now", timer.name)
        for file in (
            timer.parent / "timers.target.wants" / timer.name,
            timer,
            self.unit("service"),
        ):
            file.unlink(missing_ok=True)
        _ask("systemctl", "--user", "daemon-reload")

    def is_installed(self) -> bool:
        """Returns True if both units are in their place."""
        return self.unit("timer").exists() and self.unit("service").exists()


class Cron(Scheduler):
    """Schedules the job with one line of the user's crontab, and leaves the others as they are."""

    name = "cron"
    title = "a line in your crontab"
    _LONGEST_COMMAND_BYTES = 990

    @property
    def _ending(self) -> bytes:
        """Returns the comment by which the job's line is known."""
        return f" # {self.job_name}\n".encode()

    def _lines(self) -> list[bytes]:
        """Returns the crontab's lines. Raises if it can't be read, so that it is not replaced."""
        answer = _ask("crontab", "-l")
        is_absent = b"no crontab" in answer.stderr or b"No such file" in answer.stderr
        if answer.returncode and not is_absent:
            raise _refusal(answer)
        return answer.stdout.splitlines(keepends=True)

    def _other_lines(self) -> bytes:
        """Returns the crontab without the job."""
        return b"".join(line for line in self._lines() if not line.endswith(self._ending))

    def install(self, job: ScheduledJob) -> None:
        """Puts the job's line first, where no variable that the crontab sets applies to it."""
        # cron ends a command at a bare %, and takes a backslash away only before that sign.
        command = os.fsencode(f"nice -n 19 {job.shell_command}".replace("%", r"\%"))
        if len(command + self._ending) > self._LONGEST_COMMAND_BYTES:
            raise CursorkitError(
                f"The path {job.files.directory} is too long for cron. Set CURSORKIT_STATE_DIR to "
                "a shorter one."
            )
        minutes = "0" if job.minutes == 60 else f"*/{job.minutes}"
        line = f"{minutes} * * * * ".encode() + command + self._ending
        _require("crontab", "-", given=line + self._other_lines())

    def remove(self) -> None:
        """Takes the job's line out."""
        if self.is_installed():
            _require("crontab", "-", given=self._other_lines())

    def is_installed(self) -> bool:
        """Returns True if the crontab has the job's line, and it is not commented out."""
        lines = (line for line in self._lines() if not line.lstrip().startswith(b"#"))
        return any(line.endswith(self._ending) for line in lines)

    def why_idle(self) -> str | None:
        """Returns a sentence if no cron daemon can be seen, as is usual in WSL and containers."""
        from cursorkit.system.processes import find_processes

        if any(process.name in ("cron", "crond") for process in find_processes("cron", None)):
            return None
        return "No cron daemon can be seen running. Start it, or the job will not run."


SCHEDULERS: dict[str, type[Scheduler]] = {
    kind.name: kind for kind in (Launchd, TaskScheduler, Systemd, Cron)
}


def choose_scheduler(files: ProtectionFiles) -> Scheduler:
    """Returns the scheduler to use on this machine. Raises `CursorkitError` if there is none."""
    if host.platform() is Platform.MACOS:
        return Launchd(files)
    if host.platform() is Platform.WINDOWS:
        return TaskScheduler(files)
    if "\n" in f"{files.directory}{job_program()}":
        raise CursorkitError(
            f"No scheduler takes a path with a line break, as in {files.directory} or "
            f"{job_program()}. Rename that folder."
        )
    if Systemd.has_session():
        return Systemd(files)
    if shutil.which("crontab"):
        return Cron(files)
    raise CursorkitError(
        "Nothing here can run a job regularly: there is no user session of systemd, and no "
        "crontab. Install cron, and run the command again."
    )
