#!/usr/bin/env bash
# Move a folder of many projects, with one command and one undo.
source "$(dirname "$0")/sample.sh"

cursorkit migrate "$code" "$work/home/projects" --move-folder --yes
cursorkit chats --workspace "$work/home/projects"
cursorkit log
