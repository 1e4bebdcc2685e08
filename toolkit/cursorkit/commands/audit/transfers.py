"""Parses a shell command to find the hosts that it contacts, and the credentials that it sends."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from cursorkit.commands.audit.sensitive_files import is_credential_path
from cursorkit.format.messages.tool_calls import OutboundKind

# Shell syntax.
_MAX_NESTING = 3
_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*+\))*+\)|`[^`]*+`"
# The groups are a word, a pipe, and a separator that ends a pipeline.
_TOKEN = re.compile(
    rf"""((?:\\["']|"(?:[^"\\]|\\.)*+"|'[^']*+'|{_SUBSTITUTION}|\d?>&\d|[^\s;&|()<>])++|[<>]++)"""
    r"|(\|(?!\|))|(\|\||[;&\n()])",
    re.DOTALL,
)
_QUOTED = re.compile(r"""\\(["'])|"((?:[^"\\]|\\.)*+)"|'([^']*+)'""", re.DOTALL)
_SUBSTITUTION_REGEX = re.compile(_SUBSTITUTION)
_ASSIGNMENT = re.compile(r"\w+=")
# Programs and keywords that may come before the program that really runs.
_WRAPPERS = frozenset({
    "sudo", "doas", "env", "nohup", "time", "timeout", "exec", "command", "xargs", "npx", "then",
    "do", "else", "if", "while", "!", "{",
})  # fmt: skip
# The word after one of these options is the option's value, and not the program to run.
_WRAPPER_OPTIONS_WITH_VALUE = {
    "sudo": ("-u", "--user", "-g", "--group", "-D", "--chdir", "-p", "--prompt"),
    "doas": ("-u",),
    "env": ("-u", "--unset", "-C", "--chdir"),
    "timeout": ("-s", "--signal"),
    "time": ("-f", "--format", "-o", "--output"),
    "exec": ("-a",),
    "xargs": ("-I", "-a", "-d", "-E"),
    "npx": ("-p", "--package"),
}
_SCRIPT_OPTION = re.compile(r"(?i)-l?c|-command|/c")
_SHELLS = frozenset({
    "sh", "bash", "zsh", "dash", "ksh", "fish", "pwsh", "powershell", "cmd",
})  # fmt: skip
# A here-document given to `cat` or `tee`. The groups are the command's line, the quote around the
# delimiter, the delimiter and the body.
_HEREDOC = re.compile(
    r"""^([^\n|]{0,300}?\b(?:cat|tee)\b[^\n|<]{0,300}<<-?[ \t]*(["']?)(\w+)\2[^\n|]*\n)"""
    r"(.*?\n)?\t*\3$",
    re.DOTALL | re.MULTILINE,
)
_OUTPUT_FILE_NAME = re.compile(
    r"""(?:>|\btee[ \t]+(?:-a[ \t]+)?)[ \t]*["']?(?:[^\s"']*/)?([^\s"'<>;&]+)"""
)
# The quoted pattern of a search whose output is not piped. The group is the text before it.
_SEARCH_PATTERN = re.compile(
    r"""^(\s*(?:git )?(?:grep|rg|ag)(?: +-[\w=-]+)* +)(?:"[^"`$]*"|'[^']*')(?=[^|]*$)"""
)
_MAX_LENGTH_FOR_HEREDOCS = 100_000
_HEREDOC_COUNT_LIMIT = 50

# What a transfer's `credentials` lists when a command sends all environment variables.
ENVIRONMENT = "the environment"
_MAX_PARSED_LENGTH = 200_000

# Network addresses, and the arguments of programs that use the network.
_URL = re.compile(r"(?i)\b(?:https?|s?ftps?|wss?)://[^\s\"'<>`]+")
_HOST = re.compile(r"(?:[\w-]+\.)+[\w-]+(?::\d+)?(?:[/?].*)?|localhost\b.*", re.DOTALL)
_LOOPBACK = re.compile(
    r"(?i)(?:\w+://)?(?:[^/@?#]*@)?(?:localhost|127(?:\.\d+){3}|0\.0\.0\.0|\[::1\])"
    r"(?::[\w${}]*)?(?:[/?#]|$)"
)
_REMOTE_PATH = re.compile(r"[\w.@-]{2,}:.*")
_BUCKET = re.compile(r"(?:s3|gs|az)://.*|https://.*|[\w-]{2,}:.*")
_SOCKET_PATH = re.compile(r"/dev/(?:tcp|udp)/([^/]+)/(\w+)")
_SECRET_VARIABLE = re.compile(
    r"\$(?:\{|env:)?([A-Z_]*(?:SECRET|PASSWORD|TOKEN|API_KEY|ACCESS_KEY|PRIVATE_KEY)[A-Z_]*)"
)
_VARIABLE_REFERENCE = re.compile(r"\$\{?(\w+)")
_ASSIGNMENT_WITH_VALUE = re.compile(r"\b(\w++)=\S+")
# An option that gives a request its body. The groups are the option and any attached value.
_BODY_OPTION = re.compile(
    r"(-[sSLkfvi]*[dFT]|--data[\w-]*|--form[\w-]*|--json|--upload-file|--(?:post|body)-\w+"
    r"|(?i:-body|-infile|-form))(?:=?(.+))?",
    re.DOTALL,
)
_FILE_BODY_OPTION = re.compile(r"-\w*T|--upload-file|--\w+-file|(?i:-infile)")
# The values of these options are neither an address nor data that is sent.
_WEB_OPTIONS = frozenset({
    "-o", "-O", "-H", "-A", "-u", "-X", "-e", "-b", "-c", "-x", "-w", "-m", "-E", "-K", "--output",
    "--header", "--user-agent", "--user", "--request", "--cacert", "--cert", "--key", "--proxy",
    "--max-time", "--config", "--netrc-file", "-OutFile", "-Headers", ">", ">>",
})  # fmt: skip
_SSH_OPTIONS = frozenset({
    "-i", "-F", "-o", "-P", "-p", "-l", "-e", "-J", "-L", "-R", "-D", "-w", "--exclude", "--rsh",
    ">", ">>", "<",
})  # fmt: skip
# Programs that output the content of the files that they are given.
_FILE_READERS = frozenset({
    "cat", "type", "less", "head", "tail", "grep", "sed", "awk", "jq", "base64", "xxd", "od",
    "strings", "tar", "zip", "gzip", "openssl", "gpg", "get-content", "gc",
})  # fmt: skip
# A quick check that spares parsing the many commands that can't reach the network.
_MAY_USE_NETWORK = re.compile(
    r"(?i)\b(?:curl|wget|iwr|irm|invoke-|scp|rsync|aws|gsutil|gcloud|rclone|azcopy|nc\b|ncat|netcat"
    r"|telnet|ssh|dig\b|nslookup|host\b|ping|push|clone|gist|upload|publish)|/dev/(?:tcp|udp)/"
)


class Invocation(NamedTuple):
    """Holds one program of a shell pipeline, with its arguments."""

    program: str
    """The program's name in lower case, with no directory or `.exe`."""
    arguments: list[str]
    """The arguments without their quotes. A redirection is two: its operator, then its file."""


class Transfer(NamedTuple):
    """Describes one fetch from, or upload to, another machine that a shell command makes."""

    kind: OutboundKind
    target: str
    credentials: tuple[str, ...] = ()
    """The sources of the credentials that are sent: files, variables or `ENVIRONMENT`."""
    text: str = ""
    """The words that reach the sending program, with the variables that the command sets."""


class _NetworkUse(NamedTuple):
    """Describes which addresses one program contacts, and what it sends to them."""

    targets: list[str]
    texts: list[str]
    """The arguments that are themselves sent."""
    files: list[str]
    """The files whose content is sent."""
    sends_stdin: bool = False
    is_upload: bool = True


def parse_pipelines(command: str, depth: int = 0) -> Iterator[list[Invocation]]:
    """Yields each pipeline of a shell command, including those inside `$(...)` and `sh -c`."""
    stages: list[Invocation] = []
    words: list[str] = []
    for word, _, separator in _TOKEN.findall(command.replace("\\\n", " ") + "\n"):
        if word:
            unquoted = _QUOTED.sub(lambda match: "".join(match.groups("")), word)
            words.append(unquoted)
            continue
        stage = _parse_invocation(words)
        if stage:
            stages.append(stage)
        if depth < _MAX_NESTING:
            for script in _nested_scripts(words, stage):
                yield from parse_pipelines(script, depth + 1)
        # A line break straight after a pipe does not end the pipeline.
        if separator and stages and (words or separator != "\n"):
            yield stages
            stages = []
        words = []
    if stages:
        yield stages


def without_inert_text(command: str) -> str:
    """Returns a shell command without the text in it that is data and does not run.

    Such text is a search pattern, or a here-document written to a file that is not named again.
    """
    if (
        "<<" in command
        and len(command) <= _MAX_LENGTH_FOR_HEREDOCS
        and command.count("<<") < _HEREDOC_COUNT_LIMIT
    ):
        command = _HEREDOC.sub(_drop_inert_heredoc, command)
    return _SEARCH_PATTERN.sub(r"\1''", command)


def _drop_inert_heredoc(heredoc: re.Match[str]) -> str:
    """Returns only the command line of a here-document, or all of it if its body may run."""
    command_line = heredoc[1]
    delimiter_quote = heredoc[2]
    body = heredoc[4] or ""
    later_text = heredoc.string[heredoc.end() :]
    output_file = _OUTPUT_FILE_NAME.search(command_line)
    if not output_file or output_file[1] in later_text:
        return heredoc[0]
    if not delimiter_quote and _SUBSTITUTION_REGEX.search(body):
        return heredoc[0]
    return command_line


def substituted_commands(word: str) -> list[str]:
    """Returns the commands that a shell word runs through `$(...)` or backticks."""
    substitutions = _SUBSTITUTION_REGEX.findall(word)
    return [substitution.removeprefix("$")[1:-1] for substitution in substitutions]


def _nested_scripts(words: list[str], stage: Invocation | None) -> Iterator[str]:
    """Yields the shell code inside one program's words: `sh -c` scripts and substitutions."""
    for previous, word in zip(["", *words], words, strict=False):
        if stage and stage.program in _SHELLS and _SCRIPT_OPTION.fullmatch(previous):
            yield word
        else:
            yield from substituted_commands(word)


def _parse_invocation(words: list[str]) -> Invocation | None:
    """Finds the program that shell words run, past wrappers such as `sudo` and assignments."""
    wrapper = ""
    for index, word in enumerate(words):
        if index and words[index - 1] in _WRAPPER_OPTIONS_WITH_VALUE.get(wrapper, ()):
            continue
        program = re.split(r"[/\\]", word)[-1].lower().removesuffix(".exe")
        is_option_or_number = word[:1] in "-0123456789"
        if program in _WRAPPERS:
            wrapper = program
        elif not is_option_or_number and not _ASSIGNMENT.match(word):
            return Invocation(program, words[index + 1 :])
    return Invocation("env", []) if words == ["env"] else None


def is_loopback(address: str) -> bool:
    """Returns whether a URL or a host name points at this machine, as `localhost` does."""
    return _LOOPBACK.match(address) is not None


def transfers_of(command: str) -> list[Transfer]:
    """Returns the fetches and uploads that a shell command makes, except to this machine."""
    if not _MAY_USE_NETWORK.search(command):
        return []
    transfers: list[Transfer] = []
    command = without_inert_text(command)[:_MAX_PARSED_LENGTH]
    assignments = {match[1]: match[0] for match in _ASSIGNMENT_WITH_VALUE.finditer(command)}
    for stages in parse_pipelines(command):
        # A network program's input is the output of the stages since the previous such program.
        input_start = 0
        for index, stage in enumerate(stages):
            parse_use = _PARSERS_BY_PROGRAM.get(stage.program, _parse_socket_redirection)
            use = parse_use(stage)
            if not use:
                continue
            input_stages = stages[input_start:index] if use.sends_stdin else []
            text = _text_with_assignments([*input_stages, stage], assignments) or command
            transfers += _transfers_of_stage(use, stage, input_stages, text)
            input_start = index
    return list(dict.fromkeys(transfers))


def _transfers_of_stage(
    use: _NetworkUse, stage: Invocation, input_stages: list[Invocation], text: str
) -> Iterator[Transfer]:
    """Yields a transfer for each remote target of one program, with the credentials it sends."""
    credentials = [file for file in use.files if is_credential_path(file)]
    for word in use.texts:
        credentials += _credentials_substituted_in(word)
    if use.sends_stdin:
        for input_stage in input_stages:
            credentials += _credentials_output_by(input_stage)
        credentials += filter(is_credential_path, _option_values(stage, "<"))
    kind = OutboundKind.UPLOAD if use.is_upload or credentials else OutboundKind.FETCH
    for target in use.targets:
        if not is_loopback(target):
            yield Transfer(kind, target, tuple(dict.fromkeys(credentials)), text)


def _text_with_assignments(stages: list[Invocation], assignments: dict[str, str]) -> str | None:
    """Joins the words of pipeline stages, and appends the assignments of the variables they use.

    Returns None if a stage reads a here-document, whose body may be any of the following lines.
    """
    words = [word for stage in stages for word in (stage.program, *stage.arguments)]
    if "<<" in words:
        return None
    text = " ".join(words)
    variables = dict.fromkeys(_VARIABLE_REFERENCE.findall(text))
    used_assignments = [assignments[name] for name in variables if name in assignments]
    return "\n".join([text, *used_assignments])


def _credentials_output_by(stage: Invocation) -> list[str]:
    """Returns the credential files, secret variables or environment that a program outputs."""
    program, words = stage
    if program in ("env", "printenv", "set", "export") and not _positional(words, frozenset()):
        return [ENVIRONMENT]
    if program in ("echo", "printf", "printenv"):
        credentials = []
        for word in words:
            reference = f"${word}" if program == "printenv" else word
            credentials += [f"${name}" for name in _SECRET_VARIABLE.findall(reference)]
        for word in words:
            credentials += _credentials_substituted_in(word)
        return credentials
    if program in _FILE_READERS or program == "<":
        return list(filter(is_credential_path, words))
    return []


def files_printed_by(command: str) -> list[str]:
    """Returns the credential file whose content a command outputs, if it outputs just one."""
    stages = (stage for pipeline in parse_pipelines(command) for stage in pipeline)
    files = {source for stage in stages for source in _credentials_output_by(stage)}
    return list(files) if len(files) == 1 else []


def _credentials_substituted_in(word: str) -> list[str]:
    """Returns the credentials that the command substitutions in a shell word output."""
    credentials = []
    for command in substituted_commands(word):
        for stages in parse_pipelines(command):
            for stage in stages:
                credentials += _credentials_output_by(stage)
    return credentials


def _option_values(stage: Invocation, option: str) -> list[str]:
    """Returns the argument that follows each use of an option or a redirection operator."""
    return [word for previous, word in pairwise(stage.arguments) if previous == option]


def _positional(words: list[str], value_options: frozenset[str]) -> list[str]:
    """Returns the words that are not options, redirection operators or `value_options` values."""
    return [
        word
        for previous, word in zip(["", *words], words, strict=False)
        if previous not in value_options
        and word[:1] not in ("-", "<", ">", "")
        and ">&" not in word
    ]


def _parse_web_request(stage: Invocation) -> _NetworkUse:
    """Finds the URLs, bodies and uploaded files of `curl`, `wget` or a PowerShell web request."""
    bodies: list[tuple[str, str]] = []
    other_words: list[str] = []
    words = iter(stage.arguments)
    is_powershell = stage.program not in ("curl", "wget")
    for word in words:
        match = _BODY_OPTION.fullmatch(word)
        # wget's -d, -F and -T send nothing.
        is_short_wget_option = stage.program == "wget" and word[:2] != "--"
        if match and not is_short_wget_option and not (is_powershell and match[2]):
            body = match[2] or next(words, "")
            bodies.append((match[1], body))
        else:
            other_words.append(word)

    valueless_options = {"-O"} if stage.program == "curl" else {"-c", "-b", "-m", "-x"}
    value_options = (_WEB_OPTIONS - valueless_options) | {"<"}
    positional = _positional(other_words, value_options)
    targets = [word for word in positional if _URL.match(word)]
    if not targets:
        hosts = [word for word in positional if _HOST.fullmatch(word) or word.startswith("$")]
        targets = hosts[:1]

    files = []
    for option, body in bodies:
        if _FILE_BODY_OPTION.fullmatch(option):
            files.append(body)
        elif re.match(r"(?:[\w-]+=?)?[@<]", body):  # such as `name=@file;type=text/plain`
            file_and_attributes = re.split("[@<]", body)[-1]
            files.append(file_and_attributes.partition(";")[0])
    texts = [*(body for _, body in bodies), *targets]
    sends_stdin = "-" in files or "/dev/stdin" in files
    return _NetworkUse(targets, texts, files, sends_stdin, is_upload=bool(bodies))


def _parse_remote_copy(stage: Invocation) -> _NetworkUse | None:
    """Finds the remote paths that `scp` or `rsync` copies to or from."""
    valueless_options = {"-p"} if stage.program == "scp" else {"-p", "-P", "-l", "-R", "-i"}
    *sources, destination = _positional(stage.arguments, _SSH_OPTIONS - valueless_options) or [""]
    if _REMOTE_PATH.fullmatch(destination):
        return _NetworkUse([destination], [], sources)
    remote_sources = list(filter(_REMOTE_PATH.fullmatch, sources))
    return _NetworkUse(remote_sources, [], [], is_upload=False)


def _parse_bucket_upload(stage: Invocation) -> _NetworkUse | None:
    """Finds the storage bucket that a cloud tool, such as `aws s3 cp`, copies files to."""
    words = _positional(stage.arguments, frozenset({"--profile", "--region", "--acl", "--exclude"}))
    copy_commands = {"cp", "mv", "sync", "rsync", "copy", "copyto", "move", "rcat"}
    if copy_commands.isdisjoint(words[:3]):
        return None
    *sources, destination = words
    if not _BUCKET.fullmatch(destination):
        return None
    return _NetworkUse([destination], [], sources, sends_stdin=True)


def _parse_raw_connection(stage: Invocation) -> _NetworkUse | None:
    """Finds the host and port that `nc` or `telnet` connects to, unless it listens or scans."""
    if any(re.fullmatch(r"-\w*[lz]\w*", word) for word in stage.arguments):
        return None
    words = _positional(stage.arguments, _SSH_OPTIONS | {"-q", "-c"})
    if not words:
        return None
    host_and_port = ":".join(words[:2])
    return _NetworkUse([host_and_port], [], [], sends_stdin=True)


def _parse_ssh(stage: Invocation) -> _NetworkUse | None:
    """Finds the host and the remote command of `ssh`, or returns None if it has no command."""
    words = _positional(stage.arguments, _SSH_OPTIONS)
    if len(words) < 2:
        return None
    host, *remote_command = words
    return _NetworkUse([host], remote_command, [], sends_stdin=True)


def _parse_dns_lookup(stage: Invocation) -> _NetworkUse | None:
    """Finds host names built from a command's output, which a lookup leaks to a name server."""
    names = [word for word in stage.arguments if substituted_commands(word)]
    return _NetworkUse(names, names, [], is_upload=False) if names else None


def _parse_git(stage: Invocation) -> _NetworkUse | None:
    """Finds the remote of a `git push`, or the address of a `git clone`."""
    words = _positional(stage.arguments, frozenset({"-C", "-c", "-b", "--depth", ">", ">>"}))
    if words[:1] == ["push"]:
        remote = f"git remote {words[1]}" if words[1:] else "git remote"
        return _NetworkUse([remote], [], [])
    if words[:1] == ["clone"]:
        addresses = [word for word in words[1:2] if _REMOTE_PATH.fullmatch(word)]
        return _NetworkUse(addresses, [], [], is_upload=False)
    return None


def _parse_github_upload(stage: Invocation) -> _NetworkUse | None:
    """Finds the files that `gh` uploads to a gist or a release."""
    words = _positional(stage.arguments, frozenset({"-d", "--desc", "-f", "--filename"}))
    if words[:2] in (["gist", "create"], ["gist", "new"]):
        return _NetworkUse(["gist.github.com"], [], words[2:], sends_stdin=True)
    if words[:2] == ["release", "upload"]:
        return _NetworkUse(["a GitHub release"], [], words[3:])
    return None


def _parse_publish(stage: Invocation) -> _NetworkUse | None:
    """Finds the registry that a package is published to, or the container image that is pushed."""
    words = _positional(stage.arguments, frozenset())
    if "--dry-run" in stage.arguments or words[:1] not in (["publish"], ["upload"], ["push"]):
        return None
    if stage.program in ("docker", "podman") and words[1:]:
        return _NetworkUse([words[1]], [], [])
    return _NetworkUse([f"{stage.program} registry"], [], [])


def _parse_socket_redirection(stage: Invocation) -> _NetworkUse | None:
    """Finds the connections that Bash opens when any program is redirected to `/dev/tcp`."""
    targets = []
    for word in stage.arguments:
        if match := _SOCKET_PATH.fullmatch(word):
            targets.append(f"{match[1]}:{match[2]}")
    if not targets:
        return None
    files = stage.arguments if stage.program in _FILE_READERS else []
    return _NetworkUse(targets, stage.arguments, files, sends_stdin=True)


_PARSERS_BY_PROGRAM: dict[str, Callable[[Invocation], _NetworkUse | None]] = {
    program: parser
    for programs, parser in {
        "curl wget iwr irm invoke-webrequest invoke-restmethod": _parse_web_request,
        "scp rsync": _parse_remote_copy,
        "aws gsutil gcloud rclone azcopy": _parse_bucket_upload,
        "nc ncat netcat telnet": _parse_raw_connection,
        "ssh": _parse_ssh,
        "dig nslookup host ping": _parse_dns_lookup,
        "git": _parse_git,
        "gh": _parse_github_upload,
        "npm pnpm yarn cargo poetry uv twine gem docker podman": _parse_publish,
    }.items()
    for program in programs.split()
}
