"""What both state machines draw their choices from."""

import os

from hypothesis import strategies as st

SEQUENCES = int(os.environ.get("CURSORKIT_TEST_SEQUENCES", "16"))


pick = st.integers(0, 11)


def choose(items, number):
    items = sorted(items)
    return items[number % len(items)] if items else None
