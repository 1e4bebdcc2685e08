"""Stands in for the schedulers' programs, and starts runs as a scheduler would."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

from cursorkit.change.state_directory import journals_directory
from cursorkit.cli import scheduled
from cursorkit.commands.protect.scheduled_run import run_on_schedule
from cursorkit.protection.settings import ProtectionFiles
from cursorkit.sources.locate import locate
from tests.support import sql

CRONTAB = """
if [ "$1" != -l ]; then cat >"$here/jobs"
elif [ -f "$here/jobs" ]; then cat "$here/jobs"
else echo "no crontab for $USER" >&2; exit 1
fi
"""


class Tools:
    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        self.crontab = directory / "jobs"
        self.add("crontab", CRONTAB)
        self.add("systemctl", "exit 1")

    def add(self, name, body=""):
        program = self.directory / name
        logging = f'here=$(dirname "$0"); echo "$*" >>"$here/{name}.calls"'
        program.write_text(f"#!/bin/sh\n{logging}\n{body}\n")
        program.chmod(0o755)

    def calls(self, name):
        log = self.directory / f"{name}.calls"
        return log.read_text().splitlines() if log.exists() else []

    def start_job(self, **environment):
        """Runs the crontab's first line as crontab(5) says: by `sh`, with a bare environment."""
        command = self.crontab.read_text().splitlines()[0].split(" ", 5)[5]
        assert "%" not in command.replace("\\%", "")
        environment = {"PATH": f"{self.directory}:/usr/bin:/bin", "HOME": "/", **environment}
        words = ["/bin/sh", "-c", command.replace("\\%", "%")]
        return subprocess.run(words, env=environment, cwd="/", check=False).returncode


def files():
    return ProtectionFiles(journals_directory(locate()))


def tick(protection=None):
    """Makes one scheduled run in this process."""
    return run_on_schedule(protection or files(), scheduled._start_waiter)


def let_time_pass(**amount):
    record = json.loads(files().record.read_bytes())
    record["last_success"] = (datetime.now(UTC) - timedelta(**amount)).isoformat()
    files().record.write_text(json.dumps(record))


def add_turn(victim, name, number, words, **members):
    """Saves two more messages and the chat's record, as Cursor does."""
    record = victim.stored(f"composerData:{name}")
    saving = "INSERT INTO cursorDiskKV VALUES (?, ?)"
    page_key = f"composerConvHeaders:{name}:{record['headerLog']['chunkCount'] - 1:06}"
    page = victim.stored(page_key)
    for kind in (1, 2):
        entry = {"bubbleId": f"turn-{number}-{kind}", "type": kind}
        message = json.dumps({**entry, "text": f"turn {number}.{kind} {words}"})
        sql(victim.database, saving, f"bubbleId:{name}:{entry['bubbleId']}", message)
        page.append(entry)
    sql(victim.database, saving, page_key, json.dumps(page))
    record["headerLog"]["count"] += 2
    record.update(members, lastUpdatedAt=record["lastUpdatedAt"] + 1000)
    sql(victim.database, saving, f"composerData:{name}", json.dumps(record))


def archived_texts(run, vault, name):
    return [each["text"] for each in run.json("show", name, "--data", vault)["messages"]]
