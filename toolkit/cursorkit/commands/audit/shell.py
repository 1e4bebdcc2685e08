"""Takes a command line apart, well enough to see which program is given what. Nothing is run."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_DEEPEST = 3
_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*+\))*+\)|`[^`]*+`"
_TOKEN = re.compile(
    rf"""((?:\\["']|"(?:[^"\\]|\\.)*+"|'[^']*+'|{_SUBSTITUTION}|\d?>&\d|[^\s;&|()<>])++|[<>]++)"""
    r"|(\|(?!\|))|(\|\||[;&\n()])",
    re.DOTALL,
)
_QUOTED = re.compile(r"""\\(["'])|"((?:[^"\\]|\\.)*+)"|'([^']*+)'""", re.DOTALL)
_INNER = re.compile(_SUBSTITUTION)
_ASSIGNMENT = re.compile(r"\w+=")
_WRAPPERS = frozenset({
    "sudo", "doas", "env", "nohup", "time", "timeout", "exec", "command", "xargs", "npx", "then",
    "do", "else", "if", "while", "!", "{",
})  # fmt: skip
_GIVES_SCRIPT = re.compile(r"(?i)-l?c|-command|/c")
_SHELLS = frozenset({
    "sh", "bash", "zsh", "dash", "ksh", "fish", "pwsh", "powershell", "cmd",
})  # fmt: skip
_WRITTEN = re.compile(
    r"""^([^\n|]{0,300}?\b(?:cat|tee)\b[^\n|<]{0,300}<<-?[ \t]*(["']?)(\w+)\2[^\n|]*\n)"""
    r"(.*?\n)?\t*\3$",
    re.DOTALL | re.MULTILINE,
)
_TARGET = re.compile(r"""(?:>|\btee[ \t]+(?:-a[ \t]+)?)[ \t]*["']?(?:[^\s"']*/)?([^\s"'<>;&]+)""")
_SOUGHT = re.compile(
    r"""^(\s*(?:git )?(?:grep|rg|ag)(?: +-[\w=-]+)* +)(?:"[^"`$]*"|'[^']*')(?=[^|]*$)"""
)
_LONGEST_READ = 100_000


class Invocation(NamedTuple):
    """One program of a pipeline."""

    program: str
    """In lower case, with no directory or `.exe`."""
    arguments: list[str]
    """Without their quotes. A redirection is its sign, and then its file."""


def pipelines(command: str, depth: int = 0) -> Iterator[list[Invocation]]:
    """Those inside `$(...)` and `sh -c` too."""
    stages: list[Invocation] = []
    words: list[str] = []
    for word, _, end in _TOKEN.findall(command.replace("\\\n", " ") + "\n"):
        if word:
            words.append(_QUOTED.sub(lambda match: "".join(match.groups("")), word))
            continue
        if stage := _stage(words):
            stages.append(stage)
        for script in _scripts(words, stage) if depth < _DEEPEST else ():
            yield from pipelines(script, depth + 1)
        if end and stages and (words or end != "\n"):  # a pipe goes on after a line break
            yield stages
            stages = []
        words = []
    yield from [stages] if stages else ()


def without_mere_text(command: str) -> str:
    """Without what it only searches for, or writes to a file that it does not name again."""

    def written(match: re.Match[str]) -> str:
        head, is_quoted, body, rest = (
            match[1],
            match[2],
            match[4] or "",
            match.string[match.end() :],
        )
        target = _TARGET.search(head)
        is_run = not target or target[1] in rest or (not is_quoted and _INNER.search(body))
        return match[0] if is_run else head

    if "<<" in command and len(command) <= _LONGEST_READ and command.count("<<") < 50:
        command = _WRITTEN.sub(written, command)
    return _SOUGHT.sub(r"\1''", command)


def substitutions(word: str) -> list[str]:
    return [each.removeprefix("$")[1:-1] for each in _INNER.findall(word)]


def _scripts(words: list[str], stage: Invocation | None) -> Iterator[str]:
    for before, word in zip(["", *words], words, strict=False):
        is_script = stage and stage.program in _SHELLS and _GIVES_SCRIPT.fullmatch(before)
        yield from [word] if is_script else substitutions(word)


def _stage(words: list[str]) -> Invocation | None:
    for number, word in enumerate(words):
        program = re.split(r"[/\\]", word)[-1].lower().removesuffix(".exe")
        is_passed = program in _WRAPPERS or word[:1] in "-0123456789" or _ASSIGNMENT.match(word)
        if not is_passed:
            return Invocation(program, words[number + 1 :])
    return Invocation("env", []) if words == ["env"] else None
