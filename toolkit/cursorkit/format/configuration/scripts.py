"""Works out which scripts a hook or a server runs, from its command and from those scripts.

It works on the names that files are shown by, so that it answers alike for a disk and a snapshot.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from cursorkit.format.configuration.model import ConfigurationScope, Configured, Hook, McpServer
from cursorkit.sources.layout import SCRIPT_SUFFIXES

_MAX_SCRIPTS_PER_HOOK = 50
# A word, in which quotes keep spaces and a substitution is one part, or what ends a command.
_WORD_OR_SEPARATOR = re.compile(
    r"""((?:"(?:\$\([^()]*\)|[^"])*"|'[^']*'|\$\([^()]*\)|\\ |[^\s;&|()<>"'`])+)|[;&|\n(`]"""
)
_INTERPRETER = re.compile(
    r"(?i)(?:(?:ba|z|da|k)?sh|fish|source|\.|python[\d.]*|node|deno|bun|tsx|ruby|perl|php"
    r"|pwsh|powershell|cmd|env|exec|sudo|nohup|run|make)(?:\.exe)?"
)
_OPTION_OR_ASSIGNMENT = re.compile(r"-.*|/[A-Za-z]|\w+=.*", re.DOTALL)
_CODE_OPTION = re.compile(r"(?i)-l?c|-command|/c")
_OPTION_WITH_A_VALUE = re.compile(r"(?i)-[a-z]*o|-ExecutionPolicy")
_PIPED_SCRIPT = re.compile(r"\bcat +([^|;&\n]+?) *\| *((?:ba|z|da|k)?sh|python[\d.]*|node)\b")
_SHELL_SUFFIXES = (".sh", ".bash", ".zsh", ".ps1", ".bat", ".cmd")
_STARTS_AFRESH = re.compile(r"[/~$%]|[A-Za-z]:/")
_NO_PATH = re.compile(r"[*?]|://")
_HOME_VARIABLE = re.compile(
    r"(?i)(?:\$HOME|\$\{(?:env:|user)?HOME\}|%USERPROFILE%|\$env:USERPROFILE)(?=/)"
)
# Any other variable stands for the project, the plugin or the script's own folder.
_OTHER_VARIABLE = re.compile(r"(?:\$\{[^}]*\}|\$\([^()]*\)|\$[\w:]+|%\w+%)/")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|~/")
_INSTALLED_PROGRAM = re.compile(r"(?i)(?:/(?:usr|s?bin|opt/homebrew|snap|nix)|[a-z]:/windows)/")


class ScriptName(NamedTuple):
    """Names a file as a configuration does: within a project, under `~`, or by its whole path."""

    project: str | None
    name: str


class HookScripts(NamedTuple):
    """Lists the scripts that one hook runs."""

    found: list[ScriptName]
    missing: list[ScriptName]
    """The scripts that the hook's own command names, and that could not be read."""


class _ScriptWord(NamedTuple):
    """Holds a path in shell code that may be a script's."""

    path: str
    is_sure: bool
    """False if the word may as well name an installed program or module."""


def command_of(item: Hook | McpServer) -> str:
    """Returns the shell code whose scripts belong to the configuration.

    Of an MCP server, that is only a shell script which starts it, and not the server's own code.
    """
    if isinstance(item, Hook):
        return item.command or ""
    words = [item.command or "", *item.arguments]
    return "\n".join(f'"{word}"' for word in words if word.lower().endswith(_SHELL_SUFFIXES))


def scripts_of(
    item: Hook | McpServer, home: str | None, read: Callable[[ScriptName], str | None]
) -> HookScripts:
    """Finds the scripts that a hook or a server runs, and those that they run in turn.

    `home` is the home directory as the data spells it. `read` returns a file's text, or None.
    """
    scripts = HookScripts([], [])
    first_folders = _working_folders(item)
    pending = [(command_of(item), first_folders)]
    while pending and len(scripts.found) < _MAX_SCRIPTS_PER_HOOK:
        code, folders = pending.pop(0)
        for word in _script_words(code):
            if isinstance(item, McpServer) and not word.path.lower().endswith(_SHELL_SUFFIXES):
                continue
            candidates = [_resolved(word.path, folder, home) for folder in folders]
            for candidate in dict.fromkeys(candidates):
                if candidate in scripts.found:
                    break
                text = read(candidate)
                if text is not None:
                    scripts.found.append(candidate)
                    own_folder = candidate._replace(name=posixpath.dirname(candidate.name))
                    pending.append((without_comments(text), [own_folder, *first_folders]))
                    break
            else:
                if word.is_sure and folders is first_folders:
                    scripts.missing.append(candidates[0])
    return scripts


def without_comments(script: str) -> str:
    """Returns a script without the lines that begin with `#`."""
    return "\n".join(line for line in script.splitlines() if not line.lstrip().startswith("#"))


def _working_folders(hook: Configured) -> list[ScriptName]:
    """Returns the folders that a relative path in a hook's command may start from, likeliest first.

    A user's hook runs beside its file. That of a project or a plugin runs one folder further up.
    """
    beside = posixpath.dirname(hook.file or "")
    folders = [beside, posixpath.dirname(beside)]
    if hook.scope in (ConfigurationScope.PROJECT, ConfigurationScope.PLUGIN):
        folders.reverse()
    return [ScriptName(hook.project, folder) for folder in folders]


def _script_words(code: str) -> Iterator[_ScriptWord]:
    """Yields the paths in shell code that may be a script's, each after any earlier `cd`."""
    directory = ""
    for words in _commands_in(_PIPED_SCRIPT.sub(r"\2 \1", code)):
        if words[0] == "cd":
            target = _unquoted(words[-1])
            directory = (
                target if _STARTS_AFRESH.match(target) else posixpath.join(directory, target)
            )
            continue
        for word in _scripts_in_command(words):
            if not _NO_PATH.search(word.path):
                is_relative = not _STARTS_AFRESH.match(word.path)
                path = posixpath.join(directory, word.path) if is_relative else word.path
                yield word._replace(path=path)


def _commands_in(code: str) -> Iterator[list[str]]:
    """Yields the words of each simple command in shell code, with their quotes."""
    tokens = _WORD_OR_SEPARATOR.findall(code)
    return (list(words) for is_word, words in groupby(tokens, bool) if is_word)


def _unquoted(word: str) -> str:
    """Returns a word without its quotes, and with slashes for backslashes."""
    return _with_slashes(re.sub("[\"']", "", word).replace("\\ ", " "))


def _scripts_in_command(words: list[str]) -> Iterator[_ScriptWord]:
    """Yields the words of one command that have a script's suffix, or are what the command runs."""
    is_run = True
    follows_interpreter = False
    program = ""
    for previous, quoted in pairwise(["", *words]):
        word = _unquoted(quoted)
        if is_run and _INTERPRETER.fullmatch(posixpath.basename(word)):
            follows_interpreter = True
            program = posixpath.basename(word).lower().removesuffix(".exe")
            continue
        if word.startswith("--") and "=" in word and _has_script_suffix(word):
            yield _ScriptWord(word.partition("=")[2], is_sure=False)
        if _OPTION_OR_ASSIGNMENT.fullmatch(word):
            continue
        if _OPTION_WITH_A_VALUE.fullmatch(previous) and word.isalpha():  # as in `-o pipefail`
            continue
        if follows_interpreter and _CODE_OPTION.fullmatch(previous):
            yield from _script_words(quoted.strip("\"'"))
        elif follows_interpreter and previous == "-m":
            module = word.replace(".", "/")
            for ending in (".py", "/__main__.py", "/__init__.py"):
                yield _ScriptWord(module + ending, is_sure=False)
        elif _has_script_suffix(word):
            yield _ScriptWord(word, is_sure=True)
        elif is_run and ("/" in word or follows_interpreter) and not _INSTALLED_PROGRAM.match(word):
            yield _ScriptWord(word, is_sure="/" in word)
            if program == "node":  # which adds the suffix itself
                yield _ScriptWord(f"{word}.js", is_sure=False)
        is_run = False


def _has_script_suffix(word: str) -> bool:
    """Returns True if a word ends like a script's name."""
    return posixpath.splitext(word)[1][1:].lower() in SCRIPT_SUFFIXES


def _resolved(word: str, folder: ScriptName, home: str | None) -> ScriptName:
    """Returns the name of the file that a word means in a command that runs in `folder`."""
    if in_home := _HOME_VARIABLE.match(word):
        word = "~" + word[in_home.end() :]
    elif variable := _OTHER_VARIABLE.match(word):
        word = word[variable.end() :]
    project = folder.project
    path = word
    if not _ABSOLUTE.match(word):
        path = posixpath.join(_with_slashes(project or ""), folder.name, word)
    if home and path.startswith("~/"):
        path = _with_slashes(home) + path[1:]
    path = posixpath.normpath(path)
    if project and (relative := _relative_to(path, project)):
        return ScriptName(project, relative)
    if home and (relative := _relative_to(path, home)):
        return ScriptName(None, f"~/{relative}")
    return ScriptName(None, path)


def _with_slashes(path: str) -> str:
    """Returns a path with a slash for each backslash."""
    return path.replace("\\", "/")


def _relative_to(path: str, directory: str) -> str | None:
    """Returns the rest of a path that lies under a directory. A drive's paths ignore case."""
    prefix = _with_slashes(directory).rstrip("/") + "/"
    start = path[: len(prefix)]
    is_under = start == prefix or (prefix[1:2] == ":" and start.lower() == prefix.lower())
    return path[len(prefix) :] if is_under else None
