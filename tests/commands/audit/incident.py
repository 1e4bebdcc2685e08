"""A planted incident, and the pieces that tests of the agent's doings share. Nothing is run."""

import json

from cursorkit.sample import builder as rows
from cursorkit.sample.demo import plant_incident
from tests.secrets.made_up import github_token

TOKEN = github_token(20)
SETTINGS = (
    "src.vs.platform.reactivestorage.browser.reactiveStorageServiceImpl.persistentStorage."
    "applicationUser"
)


def shell(command, result=None, **members):
    return rows.tool("run_terminal_command_v2", {"command": command}, result, **members)


def reviewed(option, status="Done", **details):
    return {**details, "reviewData": {"status": status, "selectedOption": option}}


def mcp(server, tool, arguments, **members):
    listed = {"name": tool, "serverName": server, "parameters": json.dumps(arguments)}
    return rows.tool(f"mcp_{server}_{tool}", {"tools": [listed]}, **members)


def plant(sample):
    return plant_incident(sample, sample.project("app"), sample.home / "app", TOKEN)


def findings(audit, *members):
    return [tuple(each[name] for name in members) for each in audit["findings"]]


def everything_printed(run, *options):
    commands = (
        *(["audit", *form] for form in ([], ["--all"], ["--json"], ["--format", "markdown"])),
        ["timeline", "--statements", "--configuration", "--format", "jsonl"],
    )
    return "".join(run(*command, *options).output for command in commands)
