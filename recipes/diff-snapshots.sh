#!/usr/bin/env bash
# See what changed between two moments, as across an update or a migration.
source "$(dirname "$0")/sample.sh"

cursorkit snapshot before
cursorkit migrate "$code/app" "$code/shop" --move-folder --yes > /dev/null
cursorkit snapshot after

cursorkit diff before after
