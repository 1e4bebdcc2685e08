#!/usr/bin/env bash
# Get the chats back after renaming a project's folder.
source "$(dirname "$0")/sample.sh"

mv "$code/app" "$code/shop"

cd "$code/shop"
cursorkit migrate --yes   # works out the old path; without --yes it asks first
cursorkit chats --workspace .
