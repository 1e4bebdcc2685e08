"""Adds google-re2 to the dependencies on Linux, unless the C library is musl, as on Alpine.

It has no wheel for musl, where pip would need a compiler, and no marker can name the C library.
cursorkit works without it, though it looks for secrets more slowly.
"""

import platform
import sys

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LinuxDependencies(BuildHookInterface):
    def initialize(self, version, build_data):
        if sys.platform != "linux" or platform.libc_ver()[0] == "glibc":
            build_data["dependencies"].append(
                "google-re2>=1.1; python_version < '3.15' and sys_platform == 'linux'"
            )
