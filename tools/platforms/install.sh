#!/usr/bin/env bash
# Installs the last commit as a user would, and tests it on other Pythons and dependencies.
# Arguments choose among the checks: packages, wheels, lowest, pythons. The default is all.
# $PYTHONS lists the versions for `pythons`; micromamba fetches them from conda-forge.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
work=$(mktemp -d "${TMPDIR:-/var/tmp}/cursorkit-install-XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$repository" source
"$python" -m venv tools
tools/bin/pip install --quiet build pipx uv
uv() { "$work/tools/bin/uv" --quiet "$@"; }
claimed=$(sed -n 's/.*"Programming Language :: Python :: \(3\.[0-9]*\)".*/\1/p' source/pyproject.toml)

# Takes the command and its environment's Python. Runs in a subshell, with an empty home.
try_as_new_user() (
  cursorkit=$1 its_python=$2
  unset "${!XDG_@}" "${!CURSOR@}" "${!VSCODE_@}" PYTHONPATH
  HOME=$(mktemp -d "$work/home-XXXXXX")
  cd "$HOME"
  [[ $("$cursorkit" --version) == "cursorkit, version "[0-9]* ]]
  [[ $("$its_python" -m cursorkit --version) == "$("$cursorkit" --version)" ]]
  "$cursorkit" demo >demo.txt
  grep -q "2 chats listed as planned" demo.txt

  "$its_python" -c 'from pathlib import Path; from cursorkit.sample.demo import build_demo_home
build_demo_home(Path.home())'
  mv code/app code/shop
  (cd code/shop && "$cursorkit" migrate --yes >/dev/null)
  [[ $("$cursorkit" chats --json | grep -c '"location": ".*/code/shop"') == 2 ]]
  "$cursorkit" report report.html >/dev/null
  grep -q "Add a checkout page" report.html
)

check_packages() {
  tools/bin/python -m build --outdir dist source >build.log 2>&1 || { cat build.log; return 1; }
  local wheel=("$work"/dist/*.whl) origin place  # `build` made it from the sdist
  # Every file of the package, templates and py.typed among them, and nothing else.
  diff <(git -C source/toolkit ls-files | sort) \
    <("$python" -m zipfile -l "${wheel[0]}" | awk 'NR > 1 && !/dist-info/ {print $1}' | sort)
  echo "ok: the sdist builds, and its wheel holds the whole package"

  for origin in "${wheel[0]}" "git+file://$work/source"; do
    place=$(mktemp -d "$work/place-XXXXXX")
    "$python" -m venv "$place/venv"
    "$place/venv/bin/pip" install --quiet "$origin"
    try_as_new_user "$place/venv/bin/cursorkit" "$place/venv/bin/python"
    echo "ok: pip install ${origin/$work\//}"

    PIPX_HOME=$work/pipx PIPX_BIN_DIR=$place/bin PIPX_MAN_DIR=$place/man PIPX_DEFAULT_BACKEND=pip \
      tools/bin/pipx install --quiet --python "$python" "$origin" >/dev/null
    try_as_new_user "$place/bin/cursorkit" "$work/pipx/venvs/cursorkit/bin/python"
    rm -r pipx/venvs/cursorkit
    echo "ok: pipx install ${origin/$work\//}"
  done
}

# Nobody should need a compiler.
check_wheels() {
  local version system
  for system in x86_64-pc-windows-msvc {aarch64,x86_64}-apple-darwin {aarch64,x86_64}-manylinux_2_28; do
    for version in $claimed; do
      MACOSX_DEPLOYMENT_TARGET=13.0 uv pip compile source/pyproject.toml --python "$python" \
        --only-binary :all: --python-platform "$system" --python-version "$version" >/dev/null
    done
    echo "ok: every dependency has a wheel for $system on ${claimed//$'\n'/ }"
  done
}

# Takes a Python and uv's way to choose the runtime dependencies.
run_suite() {
  rm -rf suite
  uv venv --python "$1" suite
  uv pip compile source/pyproject.toml --python suite --resolution "$2" --only-binary :all: \
    --no-annotate --no-header --output-file suite/chosen.txt
  uv pip install --python suite --constraints suite/chosen.txt "./source[dev]"
  echo "$(suite/bin/python --version) with $(xargs <suite/chosen.txt)"
  (cd source && PATH=$work/suite/bin:$PATH nice pytest -q -rfE -p no:cacheprovider)
}

check_lowest() { run_suite "$python" lowest-direct; }

check_pythons() {
  local version
  for version in ${PYTHONS:-$(sed -n '1p;$p' <<<"$claimed")}; do
    micromamba create --yes --quiet --prefix "$work/python-$version" \
      --override-channels --channel conda-forge "python=$version"
    run_suite "$work/python-$version/bin/python" highest
  done
}

[ $# -gt 0 ] || set -- packages wheels lowest pythons
for check; do "check_$check"; done
