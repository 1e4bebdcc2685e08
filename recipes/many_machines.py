"""Combine what many machines hold with DuckDB (`pip install duckdb`), and find one secret in all.

For each machine, run `cursorkit inventory --json` and `cursorkit audit --json`, and keep the files.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

# A document is one user's, or has `profiles` with one for each user.
PROFILES = """
    WITH profiles AS (
        SELECT unnest(coalesce((json -> 'profiles')::JSON[], [json])) AS profile
        FROM read_json_objects($files, format = 'unstructured', maximum_object_size = 1000000000)
    )
"""
TOTALS = """
    SELECT profile ->> 'user', profile ->> 'host', profile ->> 'platform',
           json_array_length(profile, '$.workspaces'), profile ->> '$.conversations.active'
    FROM profiles ORDER BY ALL
"""
SECRETS = """
    , secrets AS (
        SELECT (profile ->> 'user') || '@' || (profile ->> 'host') AS owner,
               unnest(profile ->> '$.secrets[*].fingerprint') AS fingerprint
        FROM profiles
    )
"""
MOST_WIDESPREAD = "SELECT fingerprint FROM secrets GROUP BY 1 ORDER BY count(DISTINCT owner) DESC"
HOLDERS = "SELECT DISTINCT owner FROM secrets WHERE fingerprint = $fingerprint ORDER BY 1"


def ask(query: str, files: Path, **values: str) -> list[tuple]:
    return duckdb.execute(PROFILES + query, {"files": str(files), **values}).fetchall()


with tempfile.TemporaryDirectory() as directory:
    machines = {"laptop": ["macos"], "desktop": ["windows"], "server": ["--incident"]}  # stand-ins
    for name, options in machines.items():
        data = Path(directory, name)
        subprocess.run([sys.executable, "-m", "cursorkit.sample", data, *options], check=True)
        for command in ("inventory", "audit"):
            with data.with_suffix(f".{command}.json").open("wb") as file:
                words = [sys.executable, "-m", "cursorkit", command, "--json", "--data", data]
                subprocess.run(words, stdout=file, check=True)

    for user, host, platform, workspaces, chats in ask(TOTALS, Path(directory, "*.inventory.json")):
        print(f"{user}@{host} ({platform}): {workspaces} workspaces, {chats} active chats")

    audits = Path(directory, "*.audit.json")
    # For a secret that you know, take the first 12 digits of its SHA-256.
    (fingerprint,) = ask(SECRETS + MOST_WIDESPREAD, audits)[0]
    holders = ask(SECRETS + HOLDERS, audits, fingerprint=fingerprint)
    print(f"Secret {fingerprint} is held by {', '.join(owner for (owner,) in holders)}")
