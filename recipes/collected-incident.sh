#!/usr/bin/env bash
# From a zipped collection of three users' homes to a report that tells what happened.
source "$(dirname "$0")/sample.sh"
python -m cursorkit.sample disk --incident
python -m zipfile -c collection.zip disk
digest=$(python -c 'import hashlib; print(hashlib.sha256(open("collection.zip", "rb").read()).hexdigest())')

cursorkit report case.html --data collection.zip --audit --case IR-7 --examiner me --expect "$digest"
cursorkit timeline --data collection.zip --user dev2

# The page's story as plain text, and how many lines of it hold a token.
sed -n '/id="in-order"/,/<\/section>/s/<[^>]*>//gp' case.html | grep .
echo "Tokens in the page: $(grep -c ghp_ case.html)"
