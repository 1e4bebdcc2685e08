#!/usr/bin/env bash
# Cursor set its database aside as .corrupted and started an empty one: get the chats back.
source "$(dirname "$0")/sample.sh"

database=$(find "$work/home" -path '*/globalStorage/state.vscdb')
mv "$database" "$database.corrupted.1790000000000"

cursorkit doctor || [ $? -eq 4 ]   # 4: it found something, and prints the next command
cursorkit repair --yes
cursorkit chats

# It is the same if SQLite can't open that file. Here its header is ruined to show that.
cursorkit undo --yes > /dev/null
dd if=/dev/zero of="$database.corrupted.1790000000000" bs=100 count=1 conv=notrunc 2> /dev/null
cursorkit repair --yes
