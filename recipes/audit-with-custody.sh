#!/usr/bin/env bash
# Examine a machine without altering it, and show that the evidence is unchanged.
source "$(dirname "$0")/sample.sh"

cursorkit snapshot evidence   # note the manifest's digest somewhere else

cursorkit audit --data evidence
cursorkit timeline --data evidence --format jsonl > timeline.jsonl
cursorkit recover deleted --data evidence
wc -l timeline.jsonl

cursorkit verify evidence
