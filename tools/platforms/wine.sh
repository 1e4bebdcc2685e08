#!/usr/bin/env bash
# Runs the tests and the demo on Windows Python, under Wine. Arguments go to pytest.
# Needs x86-64 Linux, a C compiler and micromamba. Downloads are kept in $CURSORKIT_WINE_DIR.
set -euo pipefail
cd "$(dirname "$0")/../.."

cache=${CURSORKIT_WINE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/cursorkit-wine}
python_version=3.12
packages=$cache/python/Lib/site-packages
export WINEPREFIX=$cache/prefix WINEARCH=win64 WINEDEBUG=-all LC_ALL=C.UTF-8
# No installers, menus or debugger; no WMI, where Python's `platform` module crashes Wine 8; and no
# mount manager, which makes every `stat` several times slower.
export WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe,winedbg.exe,wbemprox,mountmgr.sys="
mkdir -p "$cache"

if ! command -v wine >/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root apt-get install -y -qq --no-install-recommends wine wine64
fi

if [ ! -f "$cache/python/python.exe" ]; then
  if ! command -v micromamba >/dev/null; then
    echo "Install micromamba first: it fetches Windows Python from conda-forge." >&2
    exit 1
  fi
  micromamba create --yes --quiet --root-prefix "$cache/mamba" --prefix "$cache/python" \
    --platform win-64 --override-channels --channel conda-forge "python=$python_version"
fi

if ! cmp -s pyproject.toml "$cache/installed.toml"; then
  # uv, because pip would choose dependencies by this system's markers and not by Windows's.
  "${PYTHON:-python3}" -m venv "$cache/tools"
  "$cache/tools/bin/pip" install --quiet uv
  # Later builds of rpds-py, which only the tests use, need a system library that Wine 8 lacks.
  "$cache/tools/bin/uv" pip install --quiet --python "$cache/tools/bin/python" \
    --python-platform windows --python-version $python_version --only-binary :all: \
    --target "$packages" --requirements pyproject.toml --extra dev "rpds-py<=0.18.0"
  cp pyproject.toml "$cache/installed.toml"
fi

if [ ! -f "$WINEPREFIX/system.reg" ]; then
  wine wineboot --init
  wine winecfg -v win10
fi

cc -shared -fPIC -o "$cache/birth_times.so" tools/platforms/birth_times.c
cp tools/platforms/sitecustomize.py "$packages"

windows_path() { echo "Z:${1//\//\\}"; }
windows_path "$PWD/toolkit" >"$packages/cursorkit.pth"
WINEPATH="$(windows_path "$cache/python");$(windows_path "$cache/python/Library/bin")"
PYTHONPYCACHEPREFIX='C:\pycache'
export WINEPATH PYTHONPYCACHEPREFIX

# Wine gives Python no usable handle for a stream that is a file, so all three are pipes.
windows_python() {
  true | LD_PRELOAD=$cache/birth_times.so wine "$cache/python/python.exe" "$@" 2>&1 | cat
}

windows_python -m pytest -q -p no:cacheprovider "$@"
windows_python -m cursorkit demo
