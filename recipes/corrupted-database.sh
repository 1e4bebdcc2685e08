#!/usr/bin/env bash
# Cursor set its database aside as .corrupted and started an empty one: get the chats back.
source "$(dirname "$0")/sample.sh"

database=$(find "$work/home" -path '*/globalStorage/state.vscdb')
mv "$database" "$database.corrupted.1790000000000"

cursorkit doctor || [ $? -eq 4 ]   # 4: it found something, and prints the next command
cursorkit import "$database.corrupted.1790000000000" --yes
cursorkit chats

# If SQLite can't open that file, salvage it first. Here its header is ruined to show that.
cursorkit undo --yes > /dev/null
dd if=/dev/zero of="$database.corrupted.1790000000000" bs=100 count=1 conv=notrunc 2> /dev/null
cursorkit recover salvaged --data "$database.corrupted.1790000000000"
cursorkit import salvaged --yes
