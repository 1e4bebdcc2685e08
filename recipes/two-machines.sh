#!/usr/bin/env bash
# Keep two machines in step through a shared folder. Each writes its own archive, and imports the
# other's while Cursor is closed (or with --on-quit).
source "$(dirname "$0")/sample.sh"

laptop="$work/laptop"
python -m cursorkit.sample "$laptop"
cursorkit copy "Clean the build" --to "$laptop/code/app" --data "$laptop" --yes >/dev/null # a chat that only it has

for _ in 1 2; do
  # On the laptop:
  cursorkit archive shared/laptop --data "$laptop"

  # On the desktop:
  cursorkit import shared/laptop --map "$laptop=$work/home" --keep-both --skip-deleted --yes
  cursorkit archive shared/desktop

  # On the laptop:
  cursorkit import shared/desktop --map "$work/home=$laptop" --keep-both --skip-deleted --yes --data "$laptop"
done
