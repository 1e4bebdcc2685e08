"""Finds where a command line fetches from or sends to, and whether it sends credentials."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from cursorkit.commands.audit.sensitive_files import holds_credentials
from cursorkit.format.messages.tool_calls import OutboundKind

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
_LONGEST_PARSED = 100_000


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

    if "<<" in command and len(command) <= _LONGEST_PARSED and command.count("<<") < 50:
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


ENVIRONMENT = "the environment"
_LONGEST_READ = 200_000
_URL = re.compile(r"(?i)\b(?:https?|s?ftps?|wss?)://[^\s\"'<>`]+")
_HOST = re.compile(r"(?:[\w-]+\.)+[\w-]+(?::\d+)?(?:[/?].*)?|localhost\b.*", re.DOTALL)
_LOOPBACK = re.compile(
    r"(?i)(?:\w+://)?(?:[^/@?#]*@)?(?:localhost|127(?:\.\d+){3}|0\.0\.0\.0|\[::1\])"
    r"(?::[\w${}]*)?(?:[/?#]|$)"
)
_REMOTE_PATH = re.compile(r"[\w.@-]{2,}:.*")
_BUCKET = re.compile(r"(?:s3|gs|az)://.*|https://.*|[\w-]{2,}:.*")
_SOCKET = re.compile(r"/dev/(?:tcp|udp)/([^/]+)/(\w+)")
_SECRET_VARIABLE = re.compile(
    r"\$(?:\{|env:)?([A-Z_]*(?:SECRET|PASSWORD|TOKEN|API_KEY|ACCESS_KEY|PRIVATE_KEY)[A-Z_]*)"
)
_VARIABLE = re.compile(r"\$\{?(\w+)")
_SETTING = re.compile(r"\b(\w++)=\S+")
_BODY = re.compile(
    r"(-[sSLkfvi]*[dFT]|--data[\w-]*|--form[\w-]*|--json|--upload-file|--(?:post|body)-\w+"
    r"|(?i:-body|-infile|-form))(?:=?(.+))?",
    re.DOTALL,
)
_NAMES_FILE = re.compile(r"-\w*T|--upload-file|--\w+-file|(?i:-infile)")
# Options whose values are neither an address nor something that is sent.
_WEB_OPTIONS = frozenset({
    "-o", "-O", "-H", "-A", "-u", "-X", "-e", "-b", "-c", "-x", "-w", "-m", "-E", "-K", "--output",
    "--header", "--user-agent", "--user", "--request", "--cacert", "--cert", "--key", "--proxy",
    "--max-time", "--config", "--netrc-file", "-OutFile", "-Headers", ">", ">>",
})  # fmt: skip
_SSH_OPTIONS = frozenset({
    "-i", "-F", "-o", "-P", "-p", "-l", "-e", "-J", "-L", "-R", "-D", "-w", "--exclude", "--rsh",
    ">", ">>", "<",
})  # fmt: skip
_READERS = frozenset({
    "cat", "type", "less", "head", "tail", "grep", "sed", "awk", "jq", "base64", "xxd", "od",
    "strings", "tar", "zip", "gzip", "openssl", "gpg", "get-content", "gc",
})  # fmt: skip


class Transfer(NamedTuple):
    kind: OutboundKind
    target: str
    credentials: tuple[str, ...] = ()
    """What it sends that holds some: a file, a variable or `ENVIRONMENT`."""
    text: str = ""
    """The words that reach the sending program, with the variables that the command sets."""


class _Sent(NamedTuple):
    """What one program does."""

    targets: list[str]
    texts: list[str]
    files: list[str]
    takes_input: bool = False
    is_upload: bool = True


def is_local(address: str) -> bool:
    return _LOOPBACK.match(address) is not None


def transfers_of(command: str) -> list[Transfer]:
    """What stays on this machine is left out."""
    if not _MAY_SEND.search(command):
        return []
    found: dict[Transfer, None] = {}
    command = without_mere_text(command)[:_LONGEST_READ]
    settings = {each[1]: each[0] for each in _SETTING.finditer(command)}
    for stages in pipelines(command):
        start = 0  # what reaches a sender is the output of the stages since the last one
        for number, stage in enumerate(stages):
            if sent := _SENDERS.get(stage.program, _socket)(stage):
                before = stages[start:number] if sent.takes_input else []
                text = _text_given([*before, stage], settings) or command
                found |= dict.fromkeys(_transfers(sent, stage, before, text))
                start = number
    return list(found)


def _transfers(
    sent: _Sent, stage: Invocation, before: list[Invocation], text: str
) -> Iterator[Transfer]:
    credentials = [file for file in sent.files if holds_credentials(file)]
    for word in sent.texts:
        inner = (s for each in substitutions(word) for line in pipelines(each) for s in line)
        credentials += [name for each in inner for name in _credentials_read(each)]
    if sent.takes_input:
        credentials += [name for each in before for name in _credentials_read(each)]
        credentials += filter(holds_credentials, _values_after(stage, "<"))
    kind = OutboundKind.UPLOAD if sent.is_upload or credentials else OutboundKind.FETCH
    for target in sent.targets:
        if not is_local(target):
            yield Transfer(kind, target, tuple(dict.fromkeys(credentials)), text)


def _text_given(stages: list[Invocation], settings: dict[str, str]) -> str | None:
    """None for a here-document, which may be any of the following lines."""
    words = [word for each in stages for word in (each.program, *each.arguments)]
    used = dict.fromkeys(_VARIABLE.findall(text := " ".join(words)))
    return None if "<<" in words else "\n".join([text, *filter(None, map(settings.get, used))])


def _credentials_read(stage: Invocation) -> list[str]:
    program, words = stage
    if program in ("env", "printenv", "set", "export") and not _positional(words, frozenset()):
        return [ENVIRONMENT]
    if program in ("echo", "printf", "printenv"):
        marked = (f"${word}" if program == "printenv" else word for word in words)
        inner = (s for w in words for e in substitutions(w) for line in pipelines(e) for s in line)
        variables = [f"${name}" for word in marked for name in _SECRET_VARIABLE.findall(word)]
        return [*variables, *(name for each in inner for name in _credentials_read(each))]
    return list(filter(holds_credentials, words)) if program in _READERS | {"<"} else []


def _values_after(stage: Invocation, option: str) -> list[str]:
    words = stage.arguments
    return [word for before, word in pairwise(words) if before == option]


def _positional(words: list[str], options: frozenset[str]) -> list[str]:
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if before not in options and word[:1] not in ("-", "<", ">", "") and ">&" not in word
    ]


def _web(stage: Invocation) -> _Sent:
    bodies: list[tuple[str, str]] = []
    rest: list[str] = []
    words = iter(stage.arguments)
    is_powershell = stage.program not in ("curl", "wget")
    for word in words:
        option = _BODY.fullmatch(word)
        is_other = stage.program == "wget" and word[:2] != "--"  # its -d, -F and -T send nothing
        if option and not is_other and not (is_powershell and option[2]):
            bodies.append((option[1], option[2] or next(words, "")))
        else:
            rest.append(word)
    options = _WEB_OPTIONS - ({"-O"} if stage.program == "curl" else {"-c", "-b", "-m", "-x"})
    named = _positional(rest, options | {"<"})
    targets = [word for word in named if _URL.match(word)]
    targets = targets or [w for w in named if _HOST.fullmatch(w) or w.startswith("$")][:1]
    files = [
        body if _NAMES_FILE.fullmatch(option) else re.split("[@<]", body)[-1].partition(";")[0]
        for option, body in bodies
        if _NAMES_FILE.fullmatch(option) or re.match(r"(?:[\w-]+=?)?[@<]", body)
    ]
    texts = [*(body for _, body in bodies), *targets]
    return _Sent(targets, texts, files, "-" in files or "/dev/stdin" in files, bool(bodies))


def _copy(stage: Invocation) -> _Sent | None:
    options = _SSH_OPTIONS - ({"-p"} if stage.program == "scp" else {"-p", "-P", "-l", "-R", "-i"})
    *sources, last = _positional(stage.arguments, options) or [""]
    if _REMOTE_PATH.fullmatch(last):
        return _Sent([last], [], sources)
    return _Sent(list(filter(_REMOTE_PATH.fullmatch, sources)), [], [], is_upload=False)


def _to_bucket(stage: Invocation) -> _Sent | None:
    words = _positional(stage.arguments, frozenset({"--profile", "--region", "--acl", "--exclude"}))
    if not {"cp", "mv", "sync", "rsync", "copy", "copyto", "move", "rcat"} & {*words[:3]}:
        return None
    *sources, last = words
    return _Sent([last], [], sources, takes_input=True) if _BUCKET.fullmatch(last) else None


def _raw_connection(stage: Invocation) -> _Sent | None:
    if any(re.fullmatch(r"-\w*[lz]\w*", word) for word in stage.arguments):
        return None
    words = _positional(stage.arguments, _SSH_OPTIONS | {"-q", "-c"})
    return _Sent([":".join(words[:2])], [], [], takes_input=True) if words else None


def _ssh(stage: Invocation) -> _Sent | None:
    words = _positional(stage.arguments, _SSH_OPTIONS)
    return _Sent(words[:1], words[1:], [], takes_input=True) if words[1:] else None


def _lookup(stage: Invocation) -> _Sent | None:
    """A name that is made from a command's output carries that output to a name server."""
    names = [word for word in stage.arguments if substitutions(word)]
    return _Sent(names, names, [], is_upload=False) if names else None


def _git(stage: Invocation) -> _Sent | None:
    words = _positional(stage.arguments, frozenset({"-C", "-c", "-b", "--depth", ">", ">>"}))
    if words[:1] == ["push"]:
        return _Sent([f"git remote {words[1]}" if words[1:] else "git remote"], [], [])
    addresses = [word for word in words[1:2] if _REMOTE_PATH.fullmatch(word)]
    return _Sent(addresses, [], [], is_upload=False) if words[:1] == ["clone"] else None


def _github(stage: Invocation) -> _Sent | None:
    words = _positional(stage.arguments, frozenset({"-d", "--desc", "-f", "--filename"}))
    if words[:2] in (["gist", "create"], ["gist", "new"]):
        return _Sent(["gist.github.com"], [], words[2:], takes_input=True)
    return (
        _Sent(["a GitHub release"], [], words[3:]) if words[:2] == ["release", "upload"] else None
    )


def _publish(stage: Invocation) -> _Sent | None:
    words = _positional(stage.arguments, frozenset())
    if "--dry-run" in stage.arguments or words[:1] not in (["publish"], ["upload"], ["push"]):
        return None
    is_image = stage.program in ("docker", "podman") and words[1:]
    return _Sent([words[1] if is_image else f"{stage.program} registry"], [], [])


def _socket(stage: Invocation) -> _Sent | None:
    """Bash opens a connection for any program whose output goes to `/dev/tcp`."""
    found = [match for word in stage.arguments if (match := _SOCKET.fullmatch(word))]
    if not found:
        return None
    files = stage.arguments if stage.program in _READERS else []
    return _Sent([f"{match[1]}:{match[2]}" for match in found], stage.arguments, files, True)


_SENDERS: dict[str, Callable[[Invocation], _Sent | None]] = {
    program: sender
    for programs, sender in {
        "curl wget iwr irm invoke-webrequest invoke-restmethod": _web,
        "scp rsync": _copy,
        "aws gsutil gcloud rclone azcopy": _to_bucket,
        "nc ncat netcat telnet": _raw_connection,
        "ssh": _ssh,
        "dig nslookup host ping": _lookup,
        "git": _git,
        "gh": _github,
        "npm pnpm yarn cargo poetry uv twine gem docker podman": _publish,
    }.items()
    for program in programs.split()
}
_MAY_SEND = re.compile(
    r"(?i)\b(?:curl|wget|iwr|irm|invoke-|scp|rsync|aws|gsutil|gcloud|rclone|azcopy|nc\b|ncat|netcat"
    r"|telnet|ssh|dig\b|nslookup|host\b|ping|push|clone|gist|upload|publish)|/dev/(?:tcp|udp)/"
)
