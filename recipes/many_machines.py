"""Combine the inventories of many machines with DuckDB (`pip install duckdb`).

On each machine, run `cursorkit inventory --json > NAME.json`, and collect the files.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

QUERY = """
    SELECT host, "user", platform, count(*) AS workspaces,
           sum(workspace.conversations.active) AS active_chats
    FROM (SELECT *, unnest(workspaces) AS workspace FROM read_json(?, union_by_name = true))
    GROUP BY ALL ORDER BY platform
"""

with tempfile.TemporaryDirectory() as directory:
    for system in ("macos", "windows"):  # stand-ins for two real machines
        home = Path(directory, system)
        subprocess.run([sys.executable, "-m", "cursorkit.sample", home, system], check=True)
        with home.with_suffix(".json").open("wb") as file:
            command = [sys.executable, "-m", "cursorkit", "inventory", "--json", "--data", home]
            subprocess.run(command, stdout=file, check=True)

    files = [str(path) for path in Path(directory).glob("*.json")]
    for host, user, platform, workspaces, chats in duckdb.execute(QUERY, [files]).fetchall():
        print(f"{user}@{host} ({platform}): {workspaces} workspaces, {chats} active chats")
