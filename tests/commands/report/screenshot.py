"""Redraws the manual's picture of the report. Run it as a module."""

import base64
import random
import tempfile
from dataclasses import replace
from pathlib import Path

from cursorkit.chats.profile import open_data
from cursorkit.commands.report import gather_report
from cursorkit.format.model import Format
from cursorkit.output.report import render_report
from cursorkit.sample import rows
from cursorkit.sample.builder import SampleHome, put
from tests.commands.audit.made_up import github_token, password
from tests.commands.report.browser import chromium
from tests.support import sql

IMAGE = Path(__file__).parents[3] / "docs" / "images" / "report.png"
PROJECTS = {"shop": 9, "billing-api": 6, "docs-site": 3, "infra": 2, "scripts": 1}
DAY_MS = 86_400_000


def make_sample(home):
    chance = random.Random(3)
    sample = SampleHome(home)
    workspaces = [sample.project(f"code/{name}") for name in PROJECTS]
    for number in range(240):
        (workspace,) = chance.choices(workspaces, list(PROJECTS.values()))
        started = rows.START_MS - int(chance.triangular(0, 330, 40) * DAY_MS)
        read = rows.tool("read_file_v2", {"targetFile": "main.py"}, {"contents": "x" * 9000})
        messages = [rows.user("Go on"), read] * (chance.randrange(2, 30) if number % 4 else 0)
        if number % 60 == 1:
            messages.append(rows.tool("run_terminal_cmd", {"command": "git push --force"}))
        if number in (2, 3):
            messages.append(rows.user((github_token(), f"DB_PASSWORD={password()}")[number - 2]))
        chat = sample.chat(workspace, "A chat", messages, form=Format.MESSAGE_ROWS)
        backdate = "UPDATE composerHeaders SET value = json_set(value, '$.createdAt', ?)"
        sql(sample.database, f"{backdate} WHERE composerId = ?", started, chat)
        sizes = {"checkpointId": 2100, "agentKv:artifact": 3900, "ofsContent": 1100}
        others = {f"{name}:{chat}:a": "1" * size * len(messages) for name, size in sizes.items()}
        put(sample.database, "cursorDiskKV", others)
    put(sample.database, "cursorDiskKV", {f"composerData:gone{n}": None for n in range(3)})
    (home / "code/docs-site").rename(home / "code/handbook")


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        make_sample(directory / "home")
        with open_data(directory / "home") as profile:
            report = gather_report(profile, audit=True)
        inventory = replace(report.inventory, host="laptop", user="dev")
        page = "".join(render_report(replace(report, inventory=inventory)))
        file = directory / "report.html"
        file.write_text(page.replace(str(directory / "home"), "/home/dev"), encoding="utf-8")
        with chromium(directory / "browser") as browser:
            browser.get(file.as_uri())
            height = browser.find_element("id", "chats").rect["y"] - 1
            clip = {"x": 0, "y": 0, "width": 1280, "height": height, "scale": 1.5}
            options = {"clip": clip, "captureBeyondViewport": True}
            picture = browser.execute_cdp_cmd("Page.captureScreenshot", options)["data"]
    IMAGE.parent.mkdir(exist_ok=True)
    IMAGE.write_bytes(base64.b64decode(picture))


if __name__ == "__main__":
    main()
