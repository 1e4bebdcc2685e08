#!/usr/bin/env bash
# Examine a machine without altering it, and show that the evidence is unchanged.
source "$(dirname "$0")/sample.sh"

cursorkit snapshot evidence --case IR-7 --examiner me | tee taken.txt
digest=$(sed -n 's/^Manifest SHA-256: //p' taken.txt)   # keep it somewhere else

cursorkit audit --data evidence
cursorkit timeline --data evidence --format jsonl > timeline.jsonl
cursorkit recover deleted --data evidence
wc -l timeline.jsonl

cursorkit verify evidence --expect "$digest"
