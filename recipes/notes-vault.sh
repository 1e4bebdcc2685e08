#!/usr/bin/env bash
# Find a chat by a few words, read it, and keep every chat as a note with its secrets masked.
source "$(dirname "$0")/sample.sh"

cursorkit search total cart
cursorkit show "cart total" --dialogue
cursorkit export vault/cursor --dialogue --redact --by-project   # again later, to update it
cat vault/cursor/index.md
