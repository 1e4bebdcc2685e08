"""Installs the job under a real cron daemon, which has a spool and a fast clock of its own."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from cursorkit.system.background_runs import keeping_runs_out
from tests.change.running_editor import until
from tests.commands.protect.scheduling import archived_texts, files
from tests.rescue.losing import NAMES, Victim, said
from tests.support import listed

REAL = {name: shutil.which(name) for name in ("cron", "crontab", "faketime", "unshare", "nsenter")}
# In a mount namespace, the daemon sees none of this machine's jobs, and we write to no real spool.
DAEMON = """
set -e
mount --bind "$1" /var/spool/cron/crontabs
mount -t tmpfs none /run
mount -t tmpfs none /etc/cron.d
mount --bind /dev/null /etc/crontab
echo ready
exec faketime -f '+0 x60' cron -f
"""


@contextmanager
def cron_daemon(spool):
    if not all(REAL.values()) or os.geteuid() != 0:
        pytest.skip("needs root, cron and faketime")
    spool.mkdir()
    spool.chmod(0o1777)
    command = ["unshare", "--mount", "sh", "-c", DAEMON, "sh", spool]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as daemon:
        if daemon.stdout.readline() != b"ready\n":
            pytest.skip("needs the right to make a mount namespace")
        try:
            yield daemon
        finally:
            os.killpg(daemon.pid, 15)


def test_a_chat_is_kept_a_rename_followed_and_a_wipe_repaired(
    home, tools, run, tmp_path, monkeypatch
):
    monkeypatch.setenv("CURSORKIT_STATE_DIR", str(tmp_path / 'it\'s "100%" déjà'))
    victim, vault = Victim(home), tmp_path / "my archive"
    tools.add("notify-send")
    with cron_daemon(tmp_path / "spool") as daemon:
        tools.add("crontab", f'exec nsenter -t {daemon.pid} --mount {REAL["crontab"]} "$@"')
        run("protect", vault, "--every", "1m", "--follow-moves", "--yes")
        assert [file.name for file in (tmp_path / "spool").iterdir()] == ["root"]

        victim.chat("delta")
        until(lambda: files().read_record().archived_chats == 4)
        assert archived_texts(run, vault, "delta") == said("delta")

        victim.folder = victim.folder.rename(home / "code/shop")
        until(lambda: files().read_record().folders.get(str(victim.folder), False) is not False)
        assert listed(victim.sample.data, victim.folder) == {*NAMES, "delta"}

        with keeping_runs_out():  # the wipe takes several steps
            victim.start_afresh()
        until(lambda: files().read_record().notified)
        run("repair", "--yes")
        assert victim.shown() == {name: said(name) for name in (*NAMES, "delta")}
        run("protect", "--off", "--yes")
    [notice] = tools.calls("notify-send")
    assert notice.endswith("Run: cursorkit repair")
