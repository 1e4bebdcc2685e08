"""Times one whole process."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

LAUNCHER = Path(__file__).with_name("launcher.py")
SECONDS_BETWEEN_SAMPLES = 0.2


class WrongAnswerError(Exception):
    pass


class TimeLimitError(Exception):
    pass


def expect(what, found, wanted):
    if found != wanted:
        raise WrongAnswerError(f"{what}: got {str(found)[:120]}, expected {str(wanted)[:120]}")


@dataclass
class Outcome:
    code: int
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    stdout: str
    stderr: str
    read_bytes: int = 0
    written_bytes: int = 0

    def succeeded(self, codes=(0,)):
        if self.code not in codes:
            last = "".join((self.stderr.strip() or self.stdout.strip()).splitlines()[-1:])
            raise WrongAnswerError(f"exit code {self.code}: {last[:200]}")
        return self

    def document(self, codes=(0,)):
        return json.loads(self.succeeded(codes).stdout)


def run(command, environment, *, time_limit, memory_cap=0):
    """Peak memory is the larger of one process's peak and the sampled sum over all of them."""
    with tempfile.TemporaryDirectory() as name:
        report, stdout, stderr = (Path(name, each) for each in ("report", "stdout", "stderr"))
        words = [sys.executable, "-S", "-I", LAUNCHER, report, memory_cap, *command]
        with stdout.open("wb") as out, stderr.open("wb") as err:
            launcher = subprocess.Popen(
                list(map(str, words)),
                env=environment,
                cwd=name,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        together = _watch(launcher, time_limit)
        texts = [file.read_text(encoding="utf-8", errors="replace") for file in (stdout, stderr)]
        if not report.exists():
            return Outcome(127, 0, 0, 0, *texts)
        code, seconds, cpu, peak, *moved = report.read_text(encoding="utf-8").split()
        return Outcome(
            int(code),
            float(seconds),
            float(cpu),
            max(int(peak), together),
            *texts,
            *map(int, moved),
        )


def _watch(launcher, time_limit):
    deadline, peak = time.monotonic() + time_limit, 0
    try:
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                launcher.wait(SECONDS_BETWEEN_SAMPLES)
                return peak
            with suppress(psutil.Error):
                children = psutil.Process(launcher.pid).children(recursive=True)
                peak = max(peak, sum(child.memory_info().rss for child in children))
        raise TimeLimitError(f"over {time_limit:g} s")
    finally:
        if launcher.poll() is None:
            os.killpg(launcher.pid, signal.SIGKILL)
            launcher.wait()
