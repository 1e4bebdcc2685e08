"""Copied into the Python that runs under Wine, to cover three gaps in Wine 8."""

import _winapi
import ntpath
import os

# Calling it aborts the process. Without it, shutil copies as it does on Python 3.11.
del _winapi.CopyFile2


def _refuse_symlink(*arguments, **options):
    """Wine reports success and makes nothing. Windows refuses an ordinary user like this."""
    raise OSError(0, "A required privilege is not held by the client", None, 1314)


def _final_name(path, ask=ntpath._getfinalpathname):
    """Wine's answer has room for 260 characters. With no symlinks, a path is its own final name."""
    try:
        return ask(path)
    except OSError as error:
        if error.winerror != 234:  # ERROR_MORE_DATA
            raise
        return "\\\\?\\" + os.path.abspath(path).removeprefix("\\\\?\\")


os.symlink = _refuse_symlink
ntpath._getfinalpathname = _final_name
