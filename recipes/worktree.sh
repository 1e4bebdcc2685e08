#!/usr/bin/env bash
# Give a git worktree, or a fork, its own copies of a project's chats.
source "$(dirname "$0")/sample.sh"

cp -R "$code/app" "$code/app-feature" # or: git worktree add ../app-feature

cursorkit copy --workspace "$code/app" --to "$code/app-feature" --yes
cursorkit chats --workspace "$code/app-feature"
