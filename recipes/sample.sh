# Shared by the shell recipes: work in a temporary directory, on a sample profile.
# On your own data, leave this out and run just the recipe's cursorkit commands.
set -euo pipefail
work=$(cd "$(mktemp -d)" && pwd -P)
trap 'rm -rf "$work"' EXIT
python -m cursorkit.sample "$work/home"
export CURSORKIT_DATA="$work/home" CURSORKIT_STATE_DIR="$work/state"
code="$work/home/code"
cd "$work"
