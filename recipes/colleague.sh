#!/usr/bin/env bash
# Hand one chat to a colleague, with no login token and with secrets masked.
source "$(dirname "$0")/sample.sh"

cursorkit archive cart.zip --chat "Fix the cart total" --redact

# The colleague has a Cursor of their own, and a checkout elsewhere.
export CURSORKIT_DATA="$work/colleague"
python -m cursorkit.sample colleague --no-chats

cursorkit show "Fix the cart total" --data cart.zip
cursorkit import cart.zip --map "$code/app=$work/colleague/code/app" --yes
