"""The rules of docs/development/architecture.md that import-linter can't check."""

import ast
import re
from collections import Counter

import pytest

from cursorkit.cli.main import COMMANDS
from cursorkit.format import indexes, keys
from tests.support import ROOT

PACKAGE = ROOT / "toolkit" / "cursorkit"
MODULES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or not path.name.startswith("__")
}
WRITING_CALLS = {
    *("write_bytes", "write_text", "touch", "mkdir", "makedirs", "unlink", "rmdir", "rmtree"),
    *("rename", "chmod", "utime", "copyfile", "copytree", "copy2", "create_private", "copy_file"),
    *("atomic_write", "remove_empty_directory", "write_changes"),
}
# These write only where the user sent their output, or in our private scratch directory.
OUTPUT_WRITERS = (
    *(
        "cli/demo.py",
        "cli/exits.py",
        "commands/export/",
        "commands/query.py",
        "salvage/",
    ),
    *(
        "commands/report/page.py",
        "commands/snapshot/",
        "edits/adding/cli_stores.py",
        "format/stores/recovered.py",
    ),
    *("sqlite/reader.py", "sqlite/paged_copy.py", "sqlite/writing.py", "sources/packed.py"),
    *("archives/", "commands/archive.py", "commands/prune/removal.py"),
    "commands/prune/in_archive.py",
    *("commands/files/", "rescue/rebuilt_database.py"),
    *("protection/settings.py", "protection/schedulers.py"),
)
TABLES = {"ItemTable", "cursorDiskKV", "composerHeaders", "remoteAgentHeaders"}
# Cursor writes its member names in camel case, and we write none so. These are the names of
# directories, of the members of a URI, and a unit.
NOT_MEMBERS = {"globalStorage", "workspaceStorage", "fsPath", "hostName", "kB"}


def texts(tree):
    """Every string that is not documentation."""
    documentation = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str | bytes)
            and node not in documentation
        ):
            yield node.value if isinstance(node.value, str) else node.value.decode("latin-1")


def cursors_names(tree):
    prefixes = [each.prefix for each in keys.FAMILIES if len(each.prefix) > 3]
    prefixes += [each.key for each in indexes.INDEXES if hasattr(each, "key")]
    for text in texts(tree):
        words = {*re.findall(r"(?<![\w\\])[a-z]+(?:[A-Z][a-z]+)+\b", text)} - NOT_MEMBERS
        yield from words | {name for name in (*TABLES, *prefixes) if name in text}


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


@pytest.mark.parametrize("forbidden", ["print", "echo", "exit"])
def test_the_library_never_prints_or_exits(forbidden):
    found = offenders(
        lambda name, tree: not name.startswith("cli/") and forbidden in {*called(tree)}
    )
    assert set(found) <= {"sample/__main__.py"}


def test_only_change_writes_to_cursors_data():
    def writes(name, tree):
        return WRITING_CALLS & {*called(tree)} - (
            {"rename"} if name.startswith("format/") else set()
        )

    writers = offenders(writes)
    assert "system/scratch.py" in writers
    allowed = ("change/", "system/", "sample/", *OUTPUT_WRITERS)
    assert [name for name in writers if not name.startswith(allowed)] == []


def test_no_row_is_selected_by_like():
    assert offenders(lambda _, tree: any(" LIKE " in text for text in texts(tree))) == []


def test_only_format_and_sample_spell_cursors_names():
    found = {name: set(cursors_names(tree)) for name, tree in MODULES.items()}
    assert {"bubbleId:", "composerId", "ItemTable"} <= set().union(*found.values())
    assert {n: f for n, f in found.items() if f and not n.startswith(("format/", "sample/"))} == {}


def test_only_diff_inventory_and_prune_open_a_database_themselves():
    found = offenders(
        lambda name, tree: name.startswith("commands/") and "reader.open" in ast.unparse(tree)
    )
    assert {name.split("/")[1] for name in found} == {"diff", "inventory.py", "prune"}


def test_change_never_asks_which_command_made_a_plan():
    def compares_a_command(name, tree):
        tests = (node for node in ast.walk(tree) if isinstance(node, ast.Compare | ast.match_case))
        return name.startswith("change/") and any({*texts(each)} & {*COMMANDS} for each in tests)

    # It reads the first journals, which tell only by their command that they brought chats.
    assert offenders(compares_a_command) == ["change/journal.py"]


def test_no_two_classes_share_a_name():
    nodes = (node for tree in MODULES.values() for node in tree.body)
    names = Counter(n.name for n in nodes if isinstance(n, ast.ClassDef) and n.name[0] != "_")
    assert [name for name, number in names.items() if number > 1] == []


def test_no_test_module_imports_another():
    imports = re.compile(r"^\s*(?:from|import) tests[\w.]*(?:\.| import )test_", re.MULTILINE)
    files = [*ROOT.glob("tests/**/*.py"), *ROOT.glob("tools/**/*.py")]
    assert [file for file in files if imports.search(file.read_text(encoding="utf-8"))] == []
