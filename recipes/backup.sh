#!/usr/bin/env bash
# Back chats up by hand, and restore one. `cursorkit protect` makes such backups on a schedule.
source "$(dirname "$0")/sample.sh"

cursorkit archive backup
cursorkit archive backup # again: only what is new or changed
cursorkit verify backup

# A chat is lost. This stands in for deleting it in Cursor:
cursorkit prune --chat "Fix the cart total" --no-archive --yes >/dev/null

cursorkit search "cart total" --data backup
cursorkit import backup --chat "Fix the cart total" --yes
