#!/usr/bin/env bash
# The agent overwrote cart.py and deleted notes.md, and neither was committed: get them back.
source "$(dirname "$0")/sample.sh"
python -m cursorkit.sample.accident "$work/home"   # sample data only
cd "$code/app"

cursorkit files                                    # what is missing, different or overwritten?
cursorkit files cart.py                            # its versions, newest first
cursorkit files cart.py --diff 71dd4d05            # what did the agent do to it?
cursorkit restore cart.py --version 71dd4d05 --to cart-before.py
cat cart-before.py

cursorkit restore notes.md --to notes.md           # a deleted file can go straight back
echo "notes.md is back: $(cat notes.md)"

# Or the whole folder as it was before that prompt, beside the real one. `files` gave the time.
cursorkit restore . --at 2026-09-21T15:13:19Z --to ../app-before
