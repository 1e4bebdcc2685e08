#!/usr/bin/env bash
# Back chats up each night, and restore one. To schedule the first command, see docs/archives.md.
source "$(dirname "$0")/sample.sh"

cursorkit archive backup
cursorkit archive backup # the next night: only what is new or changed
cursorkit verify backup

# A chat is lost. This stands in for deleting it in Cursor:
cursorkit prune --chat "Fix the cart total" --no-archive --yes >/dev/null

cursorkit search "cart total" --data backup
cursorkit import backup --chat "Fix the cart total" --yes
