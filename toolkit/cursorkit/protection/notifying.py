"""Shows a desktop notification, with the tool that each operating system has for that."""

import os
import subprocess

from cursorkit.paths.location import Platform
from cursorkit.system import host

_TITLE = "cursorkit"
_TEXT_VARIABLE = "CURSORKIT_NOTICE"
_SECONDS_TO_SHOW = 30
# Each script gets the text as data, so that nothing in it is run.
_APPLESCRIPT = (
    "on run argv",
    "display notification (item 2 of argv) with title (item 1 of argv)",
    "end run",
)
_POWERSHELL_APP_ID = r"{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\WindowsPowerShell\v1.0\powershell.exe"
_POWERSHELL = "; ".join(
    [
        "$ErrorActionPreference = 'Stop'",
        "$manager = [Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications, "
        "ContentType = WindowsRuntime]",
        "$toast = $manager::GetTemplateContent('ToastText02')",
        "$lines = $toast.GetElementsByTagName('text')",
        f"$lines.Item(0).InnerText = '{_TITLE}'",
        f"$lines.Item(1).InnerText = $env:{_TEXT_VARIABLE}",
        f"$notifier = $manager::CreateToastNotifier('{_POWERSHELL_APP_ID}')",
        "$notifier.Show([Windows.UI.Notifications.ToastNotification]::new($toast))",
    ]
)


def notify(text: str) -> bool:
    """Shows a notification on the user's desktop. Returns False if that failed."""
    environment = {**os.environ, _TEXT_VARIABLE: text}
    system = host.platform()
    if system is Platform.MACOS:
        script = [word for line in _APPLESCRIPT for word in ("-e", line)]
        command = ["osascript", *script, _TITLE, text]
    elif system is Platform.WINDOWS:
        command = ["powershell", "-NoProfile", "-NonInteractive", "-Command", _POWERSHELL]
    else:
        command = ["notify-send", "--urgency=critical", "--", _TITLE, text]
        if os.name == "posix":  # cron does not say where the desktop's message bus is
            bus = f"unix:path=/run/user/{os.getuid()}/bus"
            environment.setdefault("DBUS_SESSION_BUS_ADDRESS", bus)
    try:
        subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS_TO_SHOW,
            check=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return True
