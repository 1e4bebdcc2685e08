"""Read, migrate and compare from Python."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cursorkit

with tempfile.TemporaryDirectory() as directory:
    home, earlier = Path(directory).resolve() / "home", Path(directory) / "earlier"
    subprocess.run([sys.executable, "-m", "cursorkit.sample", home], check=True)
    os.environ["CURSORKIT_STATE_DIR"] = str(home / "state")  # keeps the sample's journal with it
    shutil.copytree(home, earlier)
    (home / "code/app").rename(home / "code/shop")

    with cursorkit.open_data(home) as profile:  # with no argument: this user's Cursor
        for conversation in profile.conversations():
            roles = [message.role for message in profile.messages(conversation)]
            print(f"{conversation.title}: {', '.join(roles)}")
        print(f"{cursorkit.take_inventory(profile).messages} messages in all")
        in_app = cursorkit.ChatFilter(workspaces=[str(home / "code/app")])
        for match in cursorkit.search_chats(profile, "checkout", in_app, limit=1).matches:
            print(f"Found in {match.title}: {match.snippet}")

        plan = cursorkit.plan_migration(profile, home / "code/app", home / "code/shop")
        print(cursorkit.preview_plan(plan).summary[0])
        cursorkit.apply_plan(plan)  # raises a CursorkitError unless the result was verified

    with cursorkit.open_data(earlier) as before, cursorkit.open_data(home) as after:
        print(f"{len(cursorkit.diff_profiles(before, after).conversations.changed)} chats changed")
