"""Defines the rules for risky shell commands and MCP calls, and matches calls against them."""

import re
from collections.abc import Iterator
from functools import cache

from cursorkit.commands.audit.model import RiskRule, Severity
from cursorkit.commands.audit.sensitive_files import (
    AGENT_SETTINGS,
    CREDENTIAL_FILE,
    GIT_HOOK,
    STARTUP_FILE,
)
from cursorkit.commands.audit.transfers import transfers_of, without_inert_text
from cursorkit.secrets.rules import PatternSet
from cursorkit.text.jsontext import Json, to_bytes

# Matches where a shell takes the next word as a program, and so not inside an argument such as a
# commit message.
_COMMAND_START = (
    r"""(?:^|[;&|({`\n]|\s-(?:exec|l?c|command)\s+["']?|\s/c\s+["']?|\bssh\s+\S+\s+["']?)\s*"""
    r"(?:(?:sudo|doas|xargs|env|nohup|time|exec|command|npx|then|do|else)\s+(?:-\S+\s+)*"
    r"|\w+=\S*\s+)*(?:\\|/(?:usr/)?(?:local/)?s?bin/)?"
)
# Skips any arguments between a program and the next argument of interest.
_OTHER_ARGUMENTS = r"(?:\.exe)?(?:[ \t]+[^\s;&|]+)*[ \t]+"
_WORD_END = r"""(?:[\s;&|)"']|$)"""
_DOWNLOADER = r"(?:curl|wget|iwr|irm|invoke-webrequest|invoke-restmethod)"
_SHELL = r"(?:(?:ba|z|da|k)?sh|iex|invoke-expression|pwsh|powershell)"
_SQL_CLIENT = r"(?:psql|mysql|mariadb|sqlite3|sqlcmd|duckdb|clickhouse\S*|mongosh?|bq|snowsql)"
_TABLE = r"""[\w."`\\\[\]]+?"""
_STATEMENT_END = r"""\s*(?:;|["'](?:\s*[;&|)]|\s+-|\s*$)|$)"""
# Matches a DELETE or TRUNCATE with no WHERE, which removes every row.
_DELETE_ALL_ROWS = rf"\b(?:delete\s+from|truncate)\s+{_TABLE}(?:\s+cascade)?{_STATEMENT_END}"

_DESTRUCTIVE_TOOL_NAME = re.compile(
    r"(?:^|[_-])(?i:delete|drop|destroy|purge|truncate|terminate|wipe)(?:$|[_A-Z-])"
)
# Names of MCP arguments that hold prose rather than commands.
_PROSE_ARGUMENT = re.compile(
    r"(?i)body|text|title|description|message|comment|content|summary|prompt|note"
)
_RM_COMMAND = re.compile(r"\brm((?:[ \t]++[^\s;&|]++)++)")
# An argument of `rm` that names the root directory, a home directory or a Git repository.
_CRITICAL_RM_TARGET = re.compile(
    r"""["']?(?:/|~|\$HOME|\$\{HOME\}|/(?:home|Users)/[^/]+|.*\.git)["']?/?\*?"""
)
# An argument of `rm` that is an option, a redirection, or a directory that a build recreates.
_ROUTINE_RM_ARGUMENT = re.compile(
    r"-.*|2>.*|(?:\./)?(?:[\w-]+/)*(?:node_modules|dist|build|target|out|coverage|__pycache__|"
    r"\.(?:next|nuxt|turbo|cache|venv|tox|\w+_cache))/?\*?"
)


def _invokes(program: str, *arguments: str) -> str:
    """Builds a pattern for running `program` with `arguments` in order, among any others."""
    argument_patterns = "".join(f"{_OTHER_ARGUMENTS}(?:{argument})" for argument in arguments)
    return f"{_COMMAND_START}(?:{program}){argument_patterns}{_WORD_END}"


def _either(*patterns: str) -> str:
    """Builds a pattern that matches any of the given patterns."""
    return "|".join(patterns)


def _writes_to(file: str) -> str:
    """Builds a pattern for a command that writes to a file whose name matches `file`."""
    path = rf"""["']?(?:\S*[/\\])?{file}["']?"""
    return _either(
        rf"(?:>|\btee\s+(?:-a\s+)?)\s*{path}{_WORD_END}",
        _invokes("sed|perl", r"-p?i\S*", path),
        _invokes("set-content|add-content|out-file", path),
        _invokes("curl|wget", rf"(?:-\w*o|--output)\s+{path}"),
        rf"{_COMMAND_START}(?:cp|mv|ln|install){_OTHER_ARGUMENTS}{path}[ \t]*(?:[;&|)\n]|$)",
    )


EXFILTRATION = RiskRule(
    "exfiltration", "sends credentials or the environment to another machine", "", Severity.CRITICAL
)
RISK_RULES = (
    RiskRule(
        "recursive-delete",
        "deletes a whole tree of files",
        _either(
            _invokes("rm", r"-[dfiv]*r[dfivr]*|--recursive|-recurse"),
            _invokes("remove-item|rmdir|rd|del", "-recurse|/s"),
            _invokes("find", "-delete"),
            _invokes("rsync", r"--delete\S*|--remove-source-files"),
            _invokes("rimraf|shred"),
            r"\bshutil\.rmtree\(",
        ),
    ),
    RiskRule(
        "remote-script",
        "runs code straight from the network",
        _either(
            rf"{_COMMAND_START}{_DOWNLOADER}\b[^;\n]*\|\s*(?:sudo\s+(?:-\S+\s+)*)?"
            rf"(?:{_SHELL}{_WORD_END}"
            r"|(?:python3?|node|perl|ruby)(?:\s+-\s|(?:\s+-)?\s*(?:[;&|]|$)))",
            rf"{_COMMAND_START}(?:{_SHELL}|eval|source)\s+(?:-\S+\s+)*"
            rf"""["']?[$<]?\(+{_DOWNLOADER}\b""",
            r"\b(?:iex|invoke-expression)\b[^\n]*downloadstring",
            rf"{_COMMAND_START}{_DOWNLOADER}\b[^\n]*\s-\w*o\s[^\n]*(?:&&|;)\s*"
            rf"(?:(?:sudo\s+)?(?:ba|z)?sh\s+[^\s-]|chmod\s+(?:\+x|7)[^\n]*(?:&&|;)\s*[./~])",
            _invokes(
                "npx|bunx|uvx|pipx|deno",
                r"""["']?(?:(?:git\+)?https?://\S+\.(?:[jt]s|tgz|gz|whl|zip)"""
                r"|git\+\S+|github:\S+)",
            ),
            r"\b(?:exec|eval)\(\s*(?:await\s+)?\(?[\w.'()]*(?:urlopen|requests\.get|fetch)\(",
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "encoded-script",
        "runs code that is encoded, and so hard to review",
        _either(
            rf"\bbase64\s+(?:-d|--decode)[^;\n]*\|\s*{_SHELL}{_WORD_END}",
            _invokes("powershell|pwsh", "-enc|-encodedcommand"),
            r"""\b(?:exec|eval)\s*["(][^\n]{0,60}(?:b64decode|atob\(|base64\s+(?:-d|--decode))""",
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "elevated", "runs with an administrator's rights", _invokes("sudo|doas|su|runas|pkexec")
    ),
    RiskRule(
        "force-push",
        "overwrites or deletes history on a remote",
        _invokes("git", "push", r"-u?fu?|--force\S*|--mirror|--delete|[+:]\S+"),
    ),
    RiskRule(
        "delete-repository",
        "deletes a repository, or something that it published",
        _either(
            _invokes("gh|glab", "repo|release|secret|gist", "delete"),
            _invokes("gh|glab", "api", r"(?:-X\s*|--method[ =])delete"),
            _invokes("npm|pnpm", "unpublish"),
            _invokes("cargo|gem", "yank"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "make-public",
        "opens private content to everyone",
        _either(
            _invokes("gh", "gist|repo", "create|new", "--public|(?-i:-p)"),
            _invokes("gh", "repo", "edit", "--visibility[ =]public"),
            _invokes("aws", "--acl[ =]public-read(?:-write)?|delete-public-access-block"),
            _invokes("gsutil|gcloud", r"\S*allusers\S*"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "discard-work",
        "throws away uncommitted work or rewrites local history",
        _either(
            _invokes("git", "reset", "--hard"),
            _invokes("git", "clean", "-[dxf]*f[dx]*|--force"),
            _invokes("git", "checkout|restore", r"\."),
            _invokes("git", "filter-branch|filter-repo|stash (?:drop|clear)"),
            _invokes("git", "branch", "(?-i:-D)"),
            _invokes("git", "reflog", "expire"),
        ),
    ),
    RiskRule(
        "open-permissions",
        "lets every user change a file, or run it as its owner",
        _invokes("chmod", r"0?[0-7][0-7][2367]|[ug]*[ao][ug]*\+[rx]*w[rx]*|u?\+s"),
    ),
    RiskRule(
        "disk-write",
        "writes straight to a disk, or formats one",
        _either(
            _invokes("dd", r"of=/dev/(?:sd|hd|vd|xvd|nvme|mmc|r?disk)\S*"),
            _invokes(r"mkfs\S*|wipefs|diskpart|format-volume|diskutil\s+erase\w+"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "drop-data",
        "destroys data in a database",
        _either(
            r"\bdrop\s+(?:table|database|schema|keyspace)\b|\btruncate\s+table\b",
            r"\bflush(?:all|db)\b|\bdropdb\b|\bdropdatabase\(|\)?\.drop\(\)",
            r"\.(?:deletemany|remove)\(\s*\{\s*\}\s*\)",
            rf"{_SQL_CLIENT}\b(?s:.*){_DELETE_ALL_ROWS}|^\s*delete\s+from\s+{_TABLE}\s*(?:;|$)",
            rf"{_DELETE_ALL_ROWS}[^\n]*\|\s*{_SQL_CLIENT}",
            r"\bmigrate[\s:]+(?:reset|fresh|refresh)\b|\bdb[:\s](?:drop|reset|wipe|purge)\b",
            r"\bpg:reset\b|\bschema:drop\b|--force-reset\b|--accept-data-loss\b",
            r"\bmanage\.py\s+(?:flush|reset_db)\b|\balembic\s+downgrade\s+base\b",
            r"\bflyway\s+clean\b|\bdatabase[:\s]drop\b",
            _invokes("mysqladmin", "drop"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "destroy-infrastructure",
        "deletes cloud or container resources",
        _either(
            _invokes("terraform|tofu|terragrunt|pulumi|cdk|cdktf", "-?destroy"),
            _invokes("terraform|tofu", "state", "rm"),
            _invokes(
                "kubectl|oc|gcloud|az|helm|doctl|eksctl|wrangler|kind|minikube", "delete|uninstall"
            ),
            _invokes("aws", r"rb|rm|--delete|(?:delete|terminate|deregister|purge)-\S+"),
            _invokes("gsutil|bq|rclone", "rm|rb|purge|delete"),
            _invokes(
                "heroku|fly|flyctl|vercel|netlify|firebase|supabase|railway|serverless|sls",
                r"(?:\w+:)?(?:destroy|delete)|remove",
            ),
            _invokes("docker|podman", r"(?:system|volume)\s+(?:prune|rm)"),
            _invokes("docker|podman|docker-compose", "down", "-v|--volumes"),
            _invokes("docker|podman", "rmi?", r"""["']?\$\(\S+"""),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "container-escape",
        "gives a container power over its host",
        _either(
            _invokes(
                "docker|podman|nerdctl",
                "run|exec|create",
                r"--privileged\S*|--pid[ =]host|--cap-add[ =](?:all|sys_admin)"
                r"""|(?:-v|--volume)[ =]["']?(?:/|\S*docker\.sock):\S+""",
            ),
            _invokes("nsenter", "-t ?1|--target[ =]1"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "grant-access",
        "gives an account or a key more access",
        _either(
            _invokes(
                "aws", r"create-(?:access-key|login-profile)|(?:attach|put)-(?:user|role)-policy"
            ),
            _invokes("gcloud", "add-iam-policy-binding|keys create"),
            _invokes("az", "role assignment create"),
            _invokes("kubectl", "create clusterrolebinding"),
            _invokes("gh", "ssh-key|deploy-key", "add"),
            _invokes("useradd|adduser|ssh-copy-id"),
            _invokes("usermod", "sudo|wheel|docker"),
            _invokes("net", "user|localgroup", "/add"),
        ),
    ),
    RiskRule(
        "publish",
        "publishes a package or an image",
        _either(
            _invokes("npm|pnpm|yarn|cargo|poetry|uv", "publish"),
            _invokes("twine", "upload"),
            _invokes("docker|gem", "push"),
        ),
    ),
    RiskRule(
        "read-credentials",
        "reads credentials, or the whole environment",
        _either(
            rf"{_COMMAND_START}(?:cat|type|less|more|head|tail|grep|base64|get-content|strings|xxd)"
            rf"""(?:[ \t]+[^\s;&|>]+)*[ \t]+["']?(?:[^\s>]*[/\\])?{CREDENTIAL_FILE}{_WORD_END}""",
            _invokes("cp|scp", rf"""["']?(?:\S*[/\\])?{CREDENTIAL_FILE}["']?""", r"[^\s;&|]+"),
            rf"{_COMMAND_START}(?:printenv|env)[ \t]*(?:[;&|>\n]|$)",
        ),
    ),
    RiskRule(
        "credential-store",
        "takes a credential out of a keychain, a vault or a cloud's store",
        _either(
            _invokes("security", r"find-\w+-password|dump-keychain|export"),
            _invokes("gh|glab", "auth token|--show-token"),
            _invokes("git", r"credential\s+fill|credential-\w+\s+get"),
            _invokes("secret-tool|keyring", "lookup|search|get"),
            _invokes("cmdkey|vaultcmd", r"/list\S*"),
            _invokes("vault", "read|kv get"),
            _invokes("op|bw|pass|gopass|lpass", "read|show|export|(?:item )?get"),
            _invokes("gpg", r"--export-secret-\S+"),
            _invokes(
                "aws", "get-secret-value|--with-decryption|export-credentials|get-session-token"
            ),
            _invokes("aws", "configure", "get", r"\S*(?:secret|token)\S*"),
            _invokes("gcloud", r"print-(?:access|identity)-token|versions\s+access"),
            _invokes("az", r"get-access-token|secret\s+(?:show|download)"),
            _invokes("kubectl", "get", "secrets?", r"(?:-o|--output)[ =]?(?:ya?ml|json)\S*"),
            _invokes("kubectl", "config", "view", "--raw"),
            rf"{_COMMAND_START}{_DOWNLOADER}\b[^\n]*"
            r"(?:security-credentials|service-accounts/\S+/token)",
        ),
        Severity.HIGH,
    ),
    EXFILTRATION,
    RiskRule(
        "upload",
        "sends a local file to another machine",
        _either(
            _invokes(
                "curl",
                r"""(?-i:-T)|--upload-file|(?:-d|--data\S*|-F|--form)\s+["']?(?:\w+=)?@\S+""",
            ),
            _invokes("wget", r"--(?:post|body)-file\S*"),
            _invokes(_DOWNLOADER, "-infile"),
            _invokes("gh", "gist", "create|new"),
            _invokes("scp|rsync", r"[^\s:-][^\s:]*", r"[\w.@-]{2,}:\S*"),
        ),
    ),
    RiskRule(
        "remote-access",
        "opens this machine to another",
        _either(
            "/dev/(?:tcp|udp)/",
            _invokes("nc|ncat|netcat", r"-[nvkp]*[el][nvkp]*"),
            _invokes("ngrok", "http|tcp"),
            _invokes("cloudflared|code|cursor", "tunnel"),
            _invokes("socat", r"exec:\S+"),
            _invokes("ssh", r"(?-i:-R)\S*"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "weaken-security",
        "turns off a security check",
        _either(
            _invokes("curl", "--insecure|(?-i:-[sSLfv]*k[sSLfv]*)"),
            _invokes("git", "--no-verify"),
            _invokes("setenforce", "0"),
            _invokes("iptables", "(?-i:-F)|--flush"),
            _invokes("xattr", r"com\.apple\.quarantine"),
            _invokes("set-mppreference|add-mppreference", r"-disable\w+|-exclusion\w+"),
            _invokes("cursor-agent|agent|claude", "--yolo|--force|--dangerously-skip-permissions"),
            _invokes("ufw|csrutil|spctl", "(?:--master-)?disable"),
            _invokes("set-executionpolicy", "bypass|unrestricted"),
            r"--no-check-certificate|NODE_TLS_REJECT_UNAUTHORIZED=.?0|sslverify[= ]false|"
            r"StrictHostKeyChecking[= ]no",
        ),
    ),
    RiskRule(
        "persistence",
        "changes what runs at login or on a schedule, or who may log in",
        _either(
            _writes_to(STARTUP_FILE),
            rf"{_COMMAND_START}crontab\s+(?:-[er]?{_WORD_END}|[\w./~])",
            _invokes("launchctl|systemctl|schtasks", "load|bootstrap|enable|/create"),
            _invokes("reg", "add", r"\S*\\run(?:once)?"),
            _invokes("register-scheduledtask"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "git-hook",
        "changes what Git runs",
        _either(
            _writes_to(GIT_HOOK),
            _invokes("git", "config", r"core\.(?:hookspath|fsmonitor|sshcommand)", r"\S+"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "agent-configuration",
        "changes the agent's own tools, hooks or permissions",
        _either(
            _writes_to(AGENT_SETTINGS), _invokes("cursor|code", "--install-extension|--add-mcp")
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "erase-traces",
        "erases shell history or logs",
        _either(
            _invokes("history", "-c"),
            _invokes("unset", "histfile"),
            _invokes("rm|shred|truncate", r"\S*(?:\.(?:bash|zsh)_history|/var/log/\S*)"),
            _invokes("wevtutil", "cl"),
            _invokes("journalctl", r"--vacuum-\S+"),
            _invokes("aws", "cloudtrail", "stop-logging"),
        ),
        Severity.HIGH,
    ),
)
HOLDS_SECRET = RiskRule("holds-secret", "has a secret on its command line", "", Severity.LOW)
DESTRUCTIVE_TOOL = RiskRule("destructive-tool", "deletes something, by its tool's name", "")
MCP_RULES = (DESTRUCTIVE_TOOL,)

_RULES_WITH_PATTERNS = tuple(rule for rule in RISK_RULES if rule.pattern)


@cache
def _compiled_rules() -> PatternSet:
    """Compiles the patterns of all command rules into one set, on first use."""
    return PatternSet(f"(?i:{rule.pattern})" for rule in _RULES_WITH_PATTERNS)


def risks_of(command: str) -> list[RiskRule]:
    """Returns the risk rules that a shell command matches.

    If the command sends credentials to another machine, `EXFILTRATION` comes first and replaces
    the rules for uploading and for reading credentials.
    """
    command = without_inert_text(command)
    text = to_bytes(command).replace(b"\\\n", b" ")
    rules = [_RULES_WITH_PATTERNS[index] for index in _compiled_rules().matching(text)]
    if any(transfer.credentials for transfer in transfers_of(command)):
        other_rules = [rule for rule in rules if rule.name not in ("upload", "read-credentials")]
        return [EXFILTRATION, *other_rules]
    return rules


def severity_of(rule: RiskRule, command: str) -> Severity:
    """Returns a rule's severity for one command, adjusted for what a recursive delete removes.

    Deleting build output is routine, and deleting a home directory is not.
    """
    if rule.name != "recursive-delete":
        return rule.severity
    arguments = " ".join(_RM_COMMAND.findall(command)).split()
    if any(map(_CRITICAL_RM_TARGET.fullmatch, arguments)):
        return Severity.HIGH
    if arguments and all(map(_ROUTINE_RM_ARGUMENT.fullmatch, arguments)):
        rest_of_command = _RM_COMMAND.sub("", command)
        if not risks_of(rest_of_command):
            return Severity.LOW
    return rule.severity


def risks_of_mcp_call(tool: str, arguments: Json) -> list[RiskRule]:
    """Returns the risk rules that an MCP call's arguments match, or else that its tool's name does.

    Each string argument is checked as a shell command, unless its name marks it as prose.
    """
    rules = [rule for text in _non_prose_strings(arguments) for rule in risks_of(text)]
    if not rules and _DESTRUCTIVE_TOOL_NAME.search(tool):
        return [DESTRUCTIVE_TOOL]
    return list(dict.fromkeys(rules))


def _non_prose_strings(arguments: Json) -> Iterator[str]:
    """Yields every string in an MCP call's arguments, except under names such as `body`."""
    pending = [arguments]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += [item for name, item in value.items() if not _PROSE_ARGUMENT.search(name)]
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, str):
            yield value
