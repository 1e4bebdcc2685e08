#!/usr/bin/env bash
# Keep two machines in step through a shared folder. Each writes its own archive, and imports the
# other's while Cursor is closed, or with --on-quit.
source "$(dirname "$0")/sample.sh"

desktop="$work/home" laptop="$work/laptop"
python -m cursorkit.sample "$laptop" --no-chats

carry() { # from the first machine to the second
  cursorkit archive "shared/$(basename "$1")" --data "$1"
  cursorkit import "shared/$(basename "$1")" --map "$1=$2" --keep-both --skip-deleted --yes --data "$2"
}

carry "$desktop" "$laptop"

# This stands in for a new chat on the laptop.
cursorkit copy "Clean the build" --to "$laptop/code/app" --data "$laptop" --yes >/dev/null
carry "$laptop" "$desktop"

# From now on there is nothing to do, in either direction.
carry "$desktop" "$laptop"
carry "$laptop" "$desktop"
