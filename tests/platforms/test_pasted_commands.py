"""A command that we print gives the same arguments back when a shell reads it."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from cursorkit.text.wording import Shell, change_directory, command_line, current_shell
from tests.support import listed, posix_only, windows_only

NAMES = [
    *("app", "my app", "R&D (old)", "it's", "a;b,c", "a^b", "[id]", "@scope", "#1", "a=b", "wow!"),
    *("$Recycle.Bin", "$(date)", "a`b", "100%", "%PATH%", "50% of 60%", "it’s $HOME", "“new”"),
]
ARGUMENTS = [
    *(rf"C:\code\{name}" for name in NAMES),
    *(r"\\wsl$\Ubuntu\home\me", "C:\\my code\\", "C:\\", r"C:\%PATH%\%TEMP%\x"),
    "vscode-remote://ssh-remote%2Bbox/home/me/my%20app",
    'say "hi" & go',
]
ECHO = "import json, sys; print('GOT', json.dumps(sys.argv[1:]))"


def received(output):
    lines = output.decode("ascii", "replace").splitlines()
    return [json.loads(line.partition("GOT ")[2]) for line in lines if "GOT [" in line]


def echoing(tmp_path, shell, arguments):
    """Our command line, with a program that prints its arguments in place of cursorkit."""
    (tmp_path / "echo.py").write_text(ECHO, encoding="ascii")
    program = command_line(sys.executable, tmp_path / "echo.py", *arguments, shell=shell)
    return ("& " if shell is Shell.POWERSHELL else "") + program.removeprefix("cursorkit ")


def in_cmd(line):
    """With /c, cmd reads a line as it does at its prompt. A batch file has other rules."""
    done = subprocess.run(f'cmd /d /s /c "{line}"', capture_output=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@posix_only
def test_a_posix_shell_reads_back_every_argument(tmp_path):
    line = echoing(tmp_path, Shell.POSIX, ARGUMENTS)
    assert received(subprocess.check_output(["sh", "-c", line])) == [ARGUMENTS]


@windows_only
@pytest.mark.parametrize("argument", ARGUMENTS)
def test_cmd_reads_back_an_argument(tmp_path, argument):
    assert received(in_cmd(echoing(tmp_path, Shell.CMD, [argument]))) == [[argument]]


@pytest.mark.skipif(not shutil.which("pwsh"), reason="needs PowerShell 7")
def test_powershell_reads_back_every_argument_and_enters_every_folder(tmp_path):
    arguments = [each for each in ARGUMENTS if each != "C:\\my code\\"]  # gains a backslash
    lines = [echoing(tmp_path, Shell.POWERSHELL, arguments)]
    for name in NAMES:
        (tmp_path / name).mkdir()
        lines.append(change_directory(str(tmp_path / name), Shell.POWERSHELL))
        lines.append(echoing(tmp_path, Shell.POWERSHELL, []) + " (Get-Location).Path")
    (tmp_path / "paste.ps1").write_text("\n".join(lines), encoding="utf-8-sig")
    quiet = os.environ | {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    output = subprocess.check_output(["pwsh", "-NoProfile", "-File", "paste.ps1"], env=quiet)
    assert received(output) == [arguments, *([str(tmp_path / name)] for name in NAMES)]


@pytest.mark.parametrize(
    ("argument", "printed"),
    [
        (r"C:\code\app", r"C:\code\app"),
        (r"C:\R&D (old)", r'"C:\R&D (old)"'),
        (r"\\wsl$\Ubuntu", r'"\\wsl$\Ubuntu"'),
        ("wsl%2BUbuntu/my%20app", '"wsl%2BUbuntu/my%20app"'),
    ],
)
@pytest.mark.parametrize("shell", [Shell.CMD, Shell.POWERSHELL])
def test_a_usual_path_is_spelled_alike_for_both_windows_shells(argument, printed, shell):
    assert command_line(argument, shell=shell) == f"cursorkit {printed}"


def test_where_the_windows_shells_differ_each_gets_its_own_spelling():
    assert command_line(r"C:\$it's", shell=Shell.CMD) == r'''cursorkit "C:\$it's"'''
    assert command_line(r"C:\$it's", shell=Shell.POWERSHELL) == r"cursorkit 'C:\$it''s'"
    assert command_line("a%path%b", shell=Shell.CMD) == 'cursorkit "a"%"path"%"b"'
    assert change_directory(r"D:\[id]", Shell.CMD) == r'pushd "D:\[id]"'
    assert change_directory(r"D:\[id]", Shell.POWERSHELL) == r'pushd -LiteralPath "D:\[id]"'


@windows_only
def test_the_fix_that_doctor_prints_works_in_cmd(sample, home, run, monkeypatch):
    chat = sample.chat(sample.project("R&D (old)/$app 100%"))
    new = (home / "R&D (old)/$app 100%").rename(home / "R&D (old)/café ^2")
    monkeypatch.setenv("PROMPT", "$P$G")
    assert current_shell() is Shell.CMD
    (fix,) = [f["fix"] for f in run.json("doctor", code=4)["findings"] if f["kind"] == "moved"]
    in_cmd(f'{change_directory(str(new))}&& "{sys.executable}" -m {fix} --yes')
    assert listed(sample.data, new) == {chat}
