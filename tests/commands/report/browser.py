"""A headless Chromium that reaches for nothing but the local file it is given."""

import os
import shutil
from contextlib import contextmanager

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars"
)


def find_programs():
    """The browser and its driver, or None."""
    names = ("chromium", "chromium-browser", "google-chrome")
    programs = next(filter(None, map(shutil.which, names)), None), shutil.which("chromedriver")
    return programs if all(programs) else None


@contextmanager
def chromium(profile_directory):
    from selenium import webdriver

    program, driver = find_programs()
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in (*_FLAGS.split(), "--window-size=1280,900", f"--user-data-dir={profile_directory}"):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium refuses to start as root without it
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
