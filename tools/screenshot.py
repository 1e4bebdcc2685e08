"""Redraws the manual's pictures of the report. Run it as a module."""

import base64
import random
import shutil
import tempfile
from pathlib import Path

from cursorkit.chats.profile import open_every_user
from cursorkit.commands.report.page import write_report
from cursorkit.format.model import Format
from cursorkit.sample import builder as rows
from cursorkit.sample.builder import SampleHome, put
from cursorkit.sample.demo import build_collection
from tests.commands.report.browser import chromium
from tests.secrets.made_up import github_token, password
from tests.support import ROOT, sql

IMAGES = ROOT / "docs" / "images"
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


def draw(directory, data, image, *, down_to, audit):
    file = directory / "report.html"
    with open_every_user(data) as profiles:
        write_report(profiles, file, audit=audit)
    page = file.read_text(encoding="utf-8").replace(str(directory), "")
    file.write_text(page, encoding="utf-8")
    with chromium(directory / "browser") as browser:
        browser.get(file.as_uri())
        height = browser.find_element("id", down_to).rect["y"] - 1
        clip = {"x": 0, "y": 0, "width": 1280, "height": height, "scale": 1.5}
        options = {"clip": clip, "captureBeyondViewport": True}
        picture = browser.execute_cdp_cmd("Page.captureScreenshot", options)["data"]
    (IMAGES / image).write_bytes(base64.b64decode(picture))


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        make_sample(directory / "home/dev")
        draw(directory, directory / "home/dev", "report.png", down_to="chats", audit=False)
        build_collection(directory / "disk")
        packed = shutil.make_archive(directory / "collection", "zip", directory / "disk")
        draw(directory, packed, "audit-report.png", down_to="evidence", audit=True)


if __name__ == "__main__":
    main()
