#!/usr/bin/env bash
# Bring the chats of an old Mac to this machine.
source "$(dirname "$0")/sample.sh"

python -m cursorkit.sample old-mac macos

# On the old machine:
cursorkit archive carried.zip --data old-mac

# On the new one, once the projects are in place and Cursor has been opened and quit:
mkdir -p "$work/home/work/app" "$work/home/work/api"
cursorkit import carried.zip --map "/Users/me/code=$work/home/work" --yes
cursorkit chats --workspace "$work/home/work"
