"""`python -m cursorkit.sample HOME [SYSTEM]` builds the demo's profile in a new directory."""

import sys
from pathlib import Path

from cursorkit.paths.platform import Platform
from cursorkit.sample.demo import build_demo_home

if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or Path(sys.argv[1]).exists():
        sys.exit("Usage: python -m cursorkit.sample NEW_DIRECTORY [linux|macos|windows]")
    build_demo_home(Path(sys.argv[1]).absolute(), *map(Platform, sys.argv[2:]))
