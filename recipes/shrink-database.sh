#!/usr/bin/env bash
# Shrink a large database, and keep its old chats searchable.
source "$(dirname "$0")/sample.sh"

cursorkit prune # where the space is; it changes nothing

# With Cursor closed, or with --on-quit. A date works too, as here; on your data, try 90d.
cursorkit prune --older-than 2100 --workspace "$code/api" --unreferenced --archive old-chats --yes

cursorkit search "rm -rf" --data old-chats
cursorkit import old-chats --chat "Clean the build" --yes # or all of them: cursorkit undo
