"""Copied into the Python that runs under Wine, to cover two gaps in Wine 8."""

import _winapi
import os

# Calling it aborts the process. Without it, shutil copies as it does on Python 3.11.
del _winapi.CopyFile2


def _refuse_symlink(*arguments, **options):
    """Wine reports success and makes nothing. Windows refuses an ordinary user like this."""
    raise OSError(0, "A required privilege is not held by the client", None, 1314)


os.symlink = _refuse_symlink
