"""`protect` installs one job, says how it is going, and takes the job away again."""

import json
import plistlib
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import cursorkit
from cursorkit.paths.location import Platform
from cursorkit.protection import notifying
from cursorkit.protection.schedulers import Launchd, ScheduledJob, TaskScheduler
from cursorkit.protection.settings import ProtectionFiles, parse_interval
from cursorkit.system import host
from tests.commands.protect.scheduling import archived_texts, files, tick
from tests.rescue.losing import Victim, said
from tests.support import ROOT, file_bytes

AWKWARD = 'it\'s "100%" déjà $HOME `x` & <y> \\z'


@pytest.fixture
def awkward_state(tmp_path, monkeypatch):
    monkeypatch.setenv("CURSORKIT_STATE_DIR", str(tmp_path / AWKWARD))


def test_it_previews_and_writes_nothing_until_it_is_told_to(home, tools, run, tmp_path):
    Victim(home)
    before = file_bytes(home)
    preview = run("protect", "--dry-run").output
    assert "Back up every chat to ~/.local/share/cursorkit/archive, now and every 15 min" in preview
    assert "That needs about" in preview
    assert "Add --yes" in run("protect", code=1).output
    assert run.json("protect", "--status")["enabled"] is False
    assert file_bytes(home) == before
    assert not tools.crontab.exists()
    assert not (tmp_path / "state").exists()


def test_setting_up_archives_at_once_and_leaves_cursor_alone(home, tools, run, vault):
    Victim(home)
    before = file_bytes(home)
    document = run.json("protect", vault, "--yes")
    assert (document["enabled"], document["archive"]) == (True, str(vault))
    assert (document["scheduler"], document["problem"]) == ("cron", None)
    assert document["conversations"] == 3
    assert document["last_success"]
    assert archived_texts(run, vault, "alpha") == said("alpha")
    assert file_bytes(home) == before
    assert run("protect").output.startswith("Protection is on. The last good run was at ")


def test_a_cursor_with_no_chat_yet_can_be_protected(sample, tools, run, vault):
    run("protect", vault, "--yes")
    chat = sample.chat(sample.project("app"))
    tick()
    assert [each["id"] for each in run.json("chats", "--data", vault)["conversations"]] == [chat]


def test_other_jobs_stay_byte_for_byte_and_twice_installs_one(home, tools, run, vault):
    Victim(home)
    theirs = b"# caf\xe9\r\nSHELL=/bin/fish\n\n5 4 * * *  echo 100\\% cursorkit protect \n\n"
    tools.crontab.write_bytes(theirs)
    run("protect", vault, "--yes")
    run("protect", "--every", "5m", "--yes")
    ours, _, rest = tools.crontab.read_bytes().partition(b"\n")
    assert ours.startswith(b"*/5 * * * * nice ")
    assert rest == theirs
    assert run.json("protect", "--status")["archive"] == str(vault)
    run("protect", "--off", code=1)
    assert run.json("protect", "--off", "--yes")["enabled"] is False
    assert tools.crontab.read_bytes() == theirs
    assert archived_texts(run, vault, "beta") == said("beta")
    assert "off already" in run("protect", "--off").output


def test_a_crontab_that_cannot_be_read_is_not_replaced(home, tools, run, vault):
    Victim(home)
    tools.add("crontab", 'echo "cannot open the spool" >&2; exit 1')
    output = run("protect", vault, "--yes", code=1).output
    assert "cannot open the spool" in output
    assert "protection is off" in output
    assert "-" not in tools.calls("crontab")
    assert run.json("protect", "--status")["enabled"] is False


def test_the_cron_line_runs_with_awkward_paths(home, tools, run, tmp_path, awkward_state):
    victim, vault = Victim(home), tmp_path / f"vault {AWKWARD}"
    run("protect", vault, "--yes")
    victim.chat("delta")
    assert tools.start_job() == 0
    assert archived_texts(run, vault, "delta") == said("delta")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize(("every", "calendar"), [("15m", "*:0/15"), ("1d", "hourly")])
def test_systemd_accepts_the_units(home, tools, run, vault, awkward_state, every, calendar):
    Victim(home)
    tools.add("systemctl")
    assert run.json("protect", vault, "--every", every, "--yes")["scheduler"] == "systemd"
    service, timer = sorted((home / ".config/systemd/user").iterdir())
    verify = ["systemd-analyze", "verify", "--man=no", "--generators=no", service, timer]
    checked = subprocess.run(verify, capture_output=True, text=True, check=False)
    assert checked.returncode == 0
    assert "cursorkit" not in checked.stderr
    assert {f"OnCalendar={calendar}", "Persistent=true"} <= {*timer.read_text().splitlines()}
    assert "100%%" in service.read_text()
    assert "$$HOME" in service.read_text()
    assert tools.calls("systemctl")[-1] == f"--user enable --now {timer.name}"
    run("protect", "--off", "--yes")
    assert not (service.exists() or timer.exists())
    assert not tools.crontab.exists()


def test_a_change_of_scheduler_leaves_one_job(victim, tools, run):
    tools.add("systemctl")
    assert run.json("protect", "--yes")["scheduler"] == "systemd"
    assert tools.crontab.read_bytes() == b""


@pytest.fixture
def job(tmp_path):
    (tmp_path / AWKWARD).mkdir()
    return ScheduledJob(sys.executable, ProtectionFiles(tmp_path / AWKWARD), 15)


# The keys and their types, from launchd.plist(5).
LAUNCHD_KEYS = {
    "Label": str,
    "ProgramArguments": list,
    "StartCalendarInterval": list,
    "RunAtLoad": bool,
    "ProcessType": str,
    "LowPriorityIO": bool,
    "Nice": int,
    "AbandonProcessGroup": bool,
    "StandardErrorPath": str,
    "StandardOutPath": str,
}


def test_the_launch_agent_has_the_documented_format(home, tools, job):
    tools.add("launchctl")
    scheduler = Launchd(job.files)
    scheduler.install(job)
    [file] = (home / "Library/LaunchAgents").iterdir()
    agent = plistlib.loads(file.read_bytes())
    assert all(type(value) is LAUNCHD_KEYS[key] for key, value in agent.items())
    assert file.name == f"{agent['Label']}.plist"
    assert agent["ProgramArguments"][-1] == str(job.files.directory / "protection.json")
    assert agent["StartCalendarInterval"] == [{"Minute": minute} for minute in (0, 15, 30, 45)]
    assert (agent["ProcessType"], agent["RunAtLoad"]) == ("Background", True)
    assert tools.calls("launchctl")[-1].startswith(f"bootstrap gui/{home.stat().st_uid} ")
    scheduler.remove()
    assert not file.exists()


# The elements that each element may hold, from the Task Scheduler schema.
TASK_ELEMENTS = {
    "Task": "RegistrationInfo Triggers Settings Data Principals Actions",
    "RegistrationInfo": "URI SecurityDescriptor Source Date Author Version Description",
    "Triggers": "BootTrigger TimeTrigger LogonTrigger CalendarTrigger",
    "TimeTrigger": "Enabled StartBoundary EndBoundary Repetition ExecutionTimeLimit RandomDelay",
    "Repetition": "Interval Duration StopAtDurationEnd",
    "Principals": "Principal",
    "Principal": "UserId LogonType GroupId DisplayName RunLevel",
    "Settings": "MultipleInstancesPolicy DisallowStartIfOnBatteries StopIfGoingOnBatteries "
    "StartWhenAvailable Enabled Hidden ExecutionTimeLimit Priority WakeToRun",
    "Actions": "Exec",
    "Exec": "Command Arguments WorkingDirectory",
}
TASK_NAMESPACE = "{http://schemas.microsoft.com/windows/2004/02/mit/task}"


def test_the_task_has_the_documented_format(tools, job):
    tools.add("schtasks", 'cp "$5" "$here/task.xml"')
    TaskScheduler(job.files).install(job)
    file = tools.directory / "task.xml"
    assert file.read_bytes().startswith(b"\xff\xfe")
    texts = {}
    for element in ElementTree.parse(file).iter():
        assert element.tag.startswith(TASK_NAMESPACE)
        name = element.tag.removeprefix(TASK_NAMESPACE)
        children = {child.tag.removeprefix(TASK_NAMESPACE) for child in element}
        assert children <= set(TASK_ELEMENTS.get(name, "").split())
        texts[name] = element.text
    assert texts["DisallowStartIfOnBatteries"] == texts["StopIfGoingOnBatteries"] == "false"
    assert list(texts).index("StartBoundary") < list(texts).index("Repetition")  # as the schema has
    assert (texts["StartWhenAvailable"], texts["Interval"]) == ("true", "PT15M")
    assert (texts["LogonType"], texts["RunLevel"]) == ("InteractiveToken", "LeastPrivilege")
    assert "déjà $HOME `x` & <y>" in texts["Arguments"]


@pytest.mark.parametrize(
    ("system", "program"),
    [(Platform.LINUX, "notify-send"), (Platform.MACOS, "osascript")],
)
def test_a_notification_is_passed_as_text(tools, monkeypatch, system, program):
    monkeypatch.setattr(host, "platform", lambda: system)
    tools.add(program, 'for last; do :; done; printf %s "$last" >"$here/shown"')
    assert notifying.notify(AWKWARD)
    assert (tools.directory / "shown").read_text() == AWKWARD
    tools.add(program, "exit 1")
    assert not notifying.notify(AWKWARD)


@pytest.mark.parametrize(
    ("typed", "minutes"),
    [("15m", 15), (" 15 Min ", 15), ("90 minutes", 90), ("2H", 120), ("hour", 60), ("1d", 1440)],
)
def test_intervals_as_people_type_them(typed, minutes):
    assert parse_interval(typed) == minutes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--every", "15"], "has no unit"),
        (["--every", "0m"], "not a whole number"),
        (["--every", "30s"], "not a whole number"),
        (["backup.zip"], "named as a zip file"),
        ([""], "DIR is empty"),
        (["--status", "--off"], "only one of"),
        (["place", "--off"], "only one of"),
    ],
)
def test_bad_arguments(sample, tools, run, arguments, cause):
    assert cause in run("protect", *arguments, "--yes", code=2).output


def test_the_archive_may_not_lie_in_cursors_folders(sample, tools, run):
    assert "inside Cursor's data" in run("protect", sample.data / "kept", "--yes", code=1).output


def test_it_can_be_turned_off_when_the_data_or_the_settings_are_ruined(victim, tools, run):
    protection = files()
    protection.settings.write_text("{")
    assert "protection.json can't be read" in run("doctor", code=4).output
    shutil.rmtree(victim.sample.data)
    run("protect", "--off", "--yes")
    assert tools.crontab.read_bytes() == b""


def test_the_library_calls(home, tools, vault, capsys):
    Victim(home)
    with cursorkit.open_data() as profile:
        plan = cursorkit.plan_protection(profile, vault, every="2h")
        assert not vault.exists()
        assert cursorkit.start_protection(profile, plan).conversations == 3
    assert cursorkit.protection_status().every_minutes == 120
    assert cursorkit.stop_protection().archive == vault
    assert not cursorkit.protection_status().enabled
    assert capsys.readouterr() == ("", "")


def test_the_first_formats_open(sample, tools, run):
    files().directory.mkdir(parents=True)
    shutil.copyfile(ROOT / "fixtures/protection-1.json", files().settings)
    shutil.copyfile(ROOT / "fixtures/last-run-1.json", files().record)
    status = run.json("protect", "--status", code=4)
    assert (status["archive"], status["every_minutes"]) == ("/home/me/cursor-archive", 30)
    assert (status["conversations"], status["follow_moves"]) == (3, True)
    assert status["last_success"].startswith("2027-01-01T09:30:00")
    files().settings.write_text(json.dumps({"format": "cursorkit-protection", "version": 2}))
    assert "Upgrade cursorkit" in run("protect", "--status", code=1).output


def test_only_the_first_repair_suggests_protection(home, run):
    victim = Victim(home)
    mentions = []
    for _ in range(2):
        victim.close_cursor()
        victim.start_afresh()
        mentions.append(run("repair", "--yes").output.count("cursorkit protect"))
    assert mentions == [1, 0]
