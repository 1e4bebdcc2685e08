"""The rules of docs/architecture.md, checked on the source."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "toolkit" / "cursorkit"
LAYERS = [
    "base",
    "paths",
    "storage",
    "history",
    "profile",
    "change",
    "jobs",
    "sample",
    "render",
    "cli",
]
MODULES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or not path.name.startswith("__")
}
WRITING_CALLS = {
    *("write_bytes", "write_text", "touch", "mkdir", "makedirs", "unlink", "rmdir", "rmtree"),
    *("rename", "chmod", "utime", "copyfile", "copytree", "copy2", "create_private", "copy_file"),
}
# These write only where the user sent their output, or in our private scratch directory.
OUTPUT_WRITERS = (
    *("cli/demo.py", "cli/exits.py", "jobs/activity/spilling.py", "jobs/export/"),
    *("jobs/importing/files.py", "jobs/query.py", "jobs/recover/", "jobs/report.py"),
    *("jobs/snapshot/", "storage/copying.py", "storage/hashing.py", "storage/reader.py"),
    *("storage/recovered.py", "storage/scratch.py", "storage/outputs.py"),
)


def layer(name):
    top = name.replace("/", ".").split(".")[0]
    return top if top in LAYERS else "base"


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def called(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            modes = [
                a.value
                for a in node.args
                if isinstance(a, ast.Constant) and a.value in ("w", "wb", "ab", "xb", "x", "a")
            ]
            yield "write_bytes" if name == "open" and modes else name


def offenders(rule):
    return sorted(name for name, tree in MODULES.items() if rule(name, tree))


def test_imports_point_one_way():
    upward = [
        (name, target)
        for name, tree in MODULES.items()
        for target in imported(tree)
        if target.startswith("cursorkit.")
        and LAYERS.index(layer(target.removeprefix("cursorkit."))) > LAYERS.index(layer(name))
    ]
    assert len(MODULES) > 50
    assert upward == []


def test_only_storage_opens_sqlite_to_read_and_only_change_to_write():
    users = offenders(
        lambda _, tree: any(i.split(".")[0] in ("apsw", "sqlite3") for i in imported(tree))
    )
    assert [name for name in users if layer(name) not in ("storage", "sample")] == [
        "change/tables.py"
    ]


def test_only_change_writes_to_cursors_data():
    writers = offenders(
        lambda name, tree: (
            layer(name) not in ("change", "sample") and WRITING_CALLS & {*called(tree)}
        )
    )
    assert "storage/scratch.py" in writers
    assert [name for name in writers if not name.startswith(OUTPUT_WRITERS)] == []


@pytest.mark.parametrize("forbidden", ["print", "echo", "exit"])
def test_the_library_never_prints_or_exits(forbidden):
    found = offenders(lambda name, tree: layer(name) != "cli" and forbidden in {*called(tree)})
    assert set(found) <= {"sample/__main__.py"}


def test_no_row_is_selected_by_like():
    def uses_like(name, tree):
        texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
        return any(isinstance(text, str) and " LIKE " in text for text in texts)

    assert offenders(uses_like) == []
