"""Works out which script files a hook runs, from the text of its command and of those scripts.

It works on the names that files are shown by, so that it answers alike for a disk and a snapshot.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cursorkit.format.configuration.model import ConfigurationScope, Hook
from cursorkit.sources.layout import SCRIPT_SUFFIXES

_MAX_SCRIPTS_PER_HOOK = 50
# A word, in which quotes keep spaces and a substitution is one part, or what ends a command.
_WORD_OR_SEPARATOR = re.compile(
    r"""((?:"(?:\$\([^()]*\)|[^"])*"|'[^']*'|\$\([^()]*\)|[^\s;&|()<>"'`])+)|[;&|\n(`]"""
)
_INTERPRETER = re.compile(
    r"(?i)(?:(?:ba|z|da|k)?sh|fish|source|\.|python[\d.]*|node|deno|bun|tsx|ruby|perl|php"
    r"|pwsh|powershell|cmd|env|exec|sudo|nohup|run)(?:\.exe)?"
)
_OPTION_OR_ASSIGNMENT = re.compile(r"-.*|/[A-Za-z]|\w+=.*", re.DOTALL)
_NO_PATH = re.compile(r"[*?]|://")
_HOME_VARIABLE = re.compile(r"(?i)(?:\$HOME|\$\{HOME\}|%USERPROFILE%|\$env:USERPROFILE)(?=/)")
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


def scripts_of(
    hook: Hook, home: str | None, read: Callable[[ScriptName], str | None]
) -> HookScripts:
    """Finds the scripts that a hook runs, and those that they run in turn.

    `home` is the home directory as the data spells it. `read` returns a file's text, or None.
    """
    scripts = HookScripts([], [])
    hook_folders = _working_folders(hook)
    pending = [(hook.command or "", hook_folders)]
    while pending and len(scripts.found) < _MAX_SCRIPTS_PER_HOOK:
        code, folders = pending.pop(0)
        for word in _script_words(code):
            candidates = [_resolved(word, folder, home) for folder in folders]
            for candidate in dict.fromkeys(candidates):
                if candidate in scripts.found:
                    break
                text = read(candidate)
                if text is not None:
                    scripts.found.append(candidate)
                    own_folder = candidate._replace(name=posixpath.dirname(candidate.name))
                    pending.append((without_comments(text), [own_folder, *hook_folders]))
                    break
            else:
                if folders is hook_folders:
                    scripts.missing.append(candidates[0])
    return scripts


def without_comments(script: str) -> str:
    """Returns a script without the lines that begin with `#`."""
    return "\n".join(line for line in script.splitlines() if not line.lstrip().startswith("#"))


def _working_folders(hook: Hook) -> list[ScriptName]:
    """Returns the folders that a relative path in a hook's command may start from, likeliest first.

    A user's hook runs beside its file. That of a project or a plugin runs one folder further up.
    """
    beside = posixpath.dirname(hook.file or "")
    folders = [beside, posixpath.dirname(beside)]
    if hook.scope in (ConfigurationScope.PROJECT, ConfigurationScope.PLUGIN):
        folders.reverse()
    return [ScriptName(hook.project, folder) for folder in folders]


def _script_words(code: str) -> Iterator[str]:
    """Yields the words of shell code that name a script.

    Such a word has a script's suffix, or is a path that is run or is given to an interpreter.
    """
    is_run = True
    follows_interpreter = False
    for quoted in _WORD_OR_SEPARATOR.findall(code):
        word = re.sub("[\"']", "", quoted).replace("\\", "/")
        if not word:
            is_run, follows_interpreter = True, False
        elif is_run and _INTERPRETER.fullmatch(posixpath.basename(word)):
            follows_interpreter = True
        elif (
            follows_interpreter and " " in word and not _has_script_suffix(word.rpartition("/")[2])
        ):
            yield from _script_words(quoted[1:-1])  # as in `sh -c "..."`
            is_run = False
        elif not _OPTION_OR_ASSIGNMENT.fullmatch(word):
            is_program = is_run and "/" in word and not _INSTALLED_PROGRAM.match(word)
            if (is_program or _has_script_suffix(word)) and not _NO_PATH.search(word):
                yield word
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
