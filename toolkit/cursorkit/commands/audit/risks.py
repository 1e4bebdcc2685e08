"""Tells which commands and MCP calls deserve a second look."""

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
from cursorkit.commands.audit.transfers import transfers_of, without_mere_text
from cursorkit.secrets.rules import PatternSet
from cursorkit.text.jsontext import Json, to_bytes

# Where a shell takes the next word as a program: not inside an argument such as a commit message.
_RUNS = (
    r"""(?:^|[;&|({`\n]|\s-(?:exec|l?c|command)\s+["']?|\s/c\s+["']?|\bssh\s+\S+\s+["']?)\s*"""
    r"(?:(?:sudo|doas|xargs|env|nohup|time|exec|command|npx|then|do|else)\s+(?:-\S+\s+)*"
    r"|\w+=\S*\s+)*(?:\\|/(?:usr/)?(?:local/)?s?bin/)?"
)
_ARGUMENTS = r"(?:\.exe)?(?:[ \t]+[^\s;&|]+)*[ \t]+"
_END = r"""(?:[\s;&|)"']|$)"""
_FETCH = r"(?:curl|wget|iwr|irm|invoke-webrequest|invoke-restmethod)"
_SHELL = r"(?:(?:ba|z|da|k)?sh|iex|invoke-expression|pwsh|powershell)"
_SQL_CLIENT = r"(?:psql|mysql|mariadb|sqlite3|sqlcmd|duckdb|clickhouse\S*|mongosh?|bq|snowsql)"
_TABLE = r"""[\w."`\\\[\]]+?"""
_STATEMENT_END = r"""\s*(?:;|["'](?:\s*[;&|)]|\s+-|\s*$)|$)"""
# With no WHERE, each of these takes every row.
_EVERY_ROW = rf"\b(?:delete\s+from|truncate)\s+{_TABLE}(?:\s+cascade)?{_STATEMENT_END}"


def _run(program: str, *arguments: str) -> str:
    return _RUNS + f"(?:{program})" + "".join(f"{_ARGUMENTS}(?:{a})" for a in arguments) + _END


def _either(*patterns: str) -> str:
    return "|".join(patterns)


def _writes(file: str) -> str:
    named = rf"""["']?(?:\S*[/\\])?{file}["']?"""
    return _either(
        rf"(?:>|\btee\s+(?:-a\s+)?)\s*{named}{_END}",
        _run("sed|perl", r"-p?i\S*", named),
        _run("set-content|add-content|out-file", named),
        _run("curl|wget", rf"(?:-\w*o|--output)\s+{named}"),
        rf"{_RUNS}(?:cp|mv|ln|install){_ARGUMENTS}{named}[ \t]*(?:[;&|)\n]|$)",
    )


EXFILTRATION = RiskRule(
    "exfiltration", "sends credentials or the environment to another machine", "", Severity.CRITICAL
)
RISK_RULES = (
    RiskRule(
        "recursive-delete",
        "deletes a whole tree of files",
        _either(
            _run("rm", r"-[dfiv]*r[dfivr]*|--recursive|-recurse"),
            _run("remove-item|rmdir|rd|del", "-recurse|/s"),
            _run("find", "-delete"),
            _run("rsync", r"--delete\S*|--remove-source-files"),
            _run("rimraf|shred"),
            r"\bshutil\.rmtree\(",
        ),
    ),
    RiskRule(
        "remote-script",
        "runs code straight from the network",
        _either(
            rf"{_RUNS}{_FETCH}\b[^;\n]*\|\s*(?:sudo\s+(?:-\S+\s+)*)?"
            rf"(?:{_SHELL}{_END}|(?:python3?|node|perl|ruby)(?:\s+-\s|(?:\s+-)?\s*(?:[;&|]|$)))",
            rf"""{_RUNS}(?:{_SHELL}|eval|source)\s+(?:-\S+\s+)*["']?[$<]?\(+{_FETCH}\b""",
            r"\b(?:iex|invoke-expression)\b[^\n]*downloadstring",
            rf"{_RUNS}{_FETCH}\b[^\n]*\s-\w*o\s[^\n]*(?:&&|;)\s*"
            rf"(?:(?:sudo\s+)?(?:ba|z)?sh\s+[^\s-]|chmod\s+(?:\+x|7)[^\n]*(?:&&|;)\s*[./~])",
            _run(
                "npx|bunx|uvx|pipx|deno",
                r"""["']?(?:(?:git\+)?https?://\S+\.(?:[jt]s|tgz|gz|whl|zip)|git\+\S+|github:\S+)""",
            ),
            r"\b(?:exec|eval)\(\s*(?:await\s+)?\(?[\w.'()]*(?:urlopen|requests\.get|fetch)\(",
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "encoded-script",
        "runs code that is encoded, and so hard to review",
        _either(
            rf"\bbase64\s+(?:-d|--decode)[^;\n]*\|\s*{_SHELL}{_END}",
            _run("powershell|pwsh", "-enc|-encodedcommand"),
            r"""\b(?:exec|eval)\s*["(][^\n]{0,60}(?:b64decode|atob\(|base64\s+(?:-d|--decode))""",
        ),
        Severity.HIGH,
    ),
    RiskRule("elevated", "runs with an administrator's rights", _run("sudo|doas|su|runas|pkexec")),
    RiskRule(
        "force-push",
        "overwrites or deletes history on a remote",
        _run("git", "push", r"-u?fu?|--force\S*|--mirror|--delete|[+:]\S+"),
    ),
    RiskRule(
        "delete-repository",
        "deletes a repository, or something that it published",
        _either(
            _run("gh|glab", "repo|release|secret|gist", "delete"),
            _run("gh|glab", "api", r"(?:-X\s*|--method[ =])delete"),
            _run("npm|pnpm", "unpublish"),
            _run("cargo|gem", "yank"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "make-public",
        "opens private content to everyone",
        _either(
            _run("gh", "gist|repo", "create|new", "--public|(?-i:-p)"),
            _run("gh", "repo", "edit", "--visibility[ =]public"),
            _run("aws", "--acl[ =]public-read(?:-write)?|delete-public-access-block"),
            _run("gsutil|gcloud", r"\S*allusers\S*"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "discard-work",
        "throws away uncommitted work or rewrites local history",
        _either(
            _run("git", "reset", "--hard"),
            _run("git", "clean", "-[dxf]*f[dx]*|--force"),
            _run("git", "checkout|restore", r"\."),
            _run("git", "filter-branch|filter-repo|stash (?:drop|clear)"),
            _run("git", "branch", "(?-i:-D)"),
            _run("git", "reflog", "expire"),
        ),
    ),
    RiskRule(
        "open-permissions",
        "lets every user change a file, or run it as its owner",
        _run("chmod", r"0?[0-7][0-7][2367]|[ug]*[ao][ug]*\+[rx]*w[rx]*|u?\+s"),
    ),
    RiskRule(
        "disk-write",
        "writes straight to a disk, or formats one",
        _either(
            _run("dd", r"of=/dev/(?:sd|hd|vd|xvd|nvme|mmc|r?disk)\S*"),
            _run(r"mkfs\S*|wipefs|diskpart|format-volume|diskutil\s+erase\w+"),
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
            rf"{_SQL_CLIENT}\b(?s:.*){_EVERY_ROW}|^\s*delete\s+from\s+{_TABLE}\s*(?:;|$)",
            rf"{_EVERY_ROW}[^\n]*\|\s*{_SQL_CLIENT}",
            r"\bmigrate[\s:]+(?:reset|fresh|refresh)\b|\bdb[:\s](?:drop|reset|wipe|purge)\b",
            r"\bpg:reset\b|\bschema:drop\b|--force-reset\b|--accept-data-loss\b",
            r"\bmanage\.py\s+(?:flush|reset_db)\b|\balembic\s+downgrade\s+base\b",
            r"\bflyway\s+clean\b|\bdatabase[:\s]drop\b",
            _run("mysqladmin", "drop"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "destroy-infrastructure",
        "deletes cloud or container resources",
        _either(
            _run("terraform|tofu|terragrunt|pulumi|cdk|cdktf", "-?destroy"),
            _run("terraform|tofu", "state", "rm"),
            _run(
                "kubectl|oc|gcloud|az|helm|doctl|eksctl|wrangler|kind|minikube", "delete|uninstall"
            ),
            _run("aws", r"rb|rm|--delete|(?:delete|terminate|deregister|purge)-\S+"),
            _run("gsutil|bq|rclone", "rm|rb|purge|delete"),
            _run(
                "heroku|fly|flyctl|vercel|netlify|firebase|supabase|railway|serverless|sls",
                r"(?:\w+:)?(?:destroy|delete)|remove",
            ),
            _run("docker|podman", r"(?:system|volume)\s+(?:prune|rm)"),
            _run("docker|podman|docker-compose", "down", "-v|--volumes"),
            _run("docker|podman", "rmi?", r"""["']?\$\(\S+"""),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "container-escape",
        "gives a container power over its host",
        _either(
            _run(
                "docker|podman|nerdctl",
                "run|exec|create",
                r"--privileged\S*|--pid[ =]host|--cap-add[ =](?:all|sys_admin)"
                r"""|(?:-v|--volume)[ =]["']?(?:/|\S*docker\.sock):\S+""",
            ),
            _run("nsenter", "-t ?1|--target[ =]1"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "grant-access",
        "gives an account or a key more access",
        _either(
            _run("aws", r"create-(?:access-key|login-profile)|(?:attach|put)-(?:user|role)-policy"),
            _run("gcloud", "add-iam-policy-binding|keys create"),
            _run("az", "role assignment create"),
            _run("kubectl", "create clusterrolebinding"),
            _run("gh", "ssh-key|deploy-key", "add"),
            _run("useradd|adduser|ssh-copy-id"),
            _run("usermod", "sudo|wheel|docker"),
            _run("net", "user|localgroup", "/add"),
        ),
    ),
    RiskRule(
        "publish",
        "publishes a package or an image",
        _either(
            _run("npm|pnpm|yarn|cargo|poetry|uv", "publish"),
            _run("twine", "upload"),
            _run("docker|gem", "push"),
        ),
    ),
    RiskRule(
        "read-credentials",
        "reads credentials, or the whole environment",
        _either(
            rf"{_RUNS}(?:cat|type|less|more|head|tail|grep|base64|get-content|strings|xxd)"
            rf"""(?:[ \t]+[^\s;&|>]+)*[ \t]+["']?(?:[^\s>]*[/\\])?{CREDENTIAL_FILE}{_END}""",
            _run("cp|scp", rf"""["']?(?:\S*[/\\])?{CREDENTIAL_FILE}["']?""", r"[^\s;&|]+"),
            rf"{_RUNS}(?:printenv|env)[ \t]*(?:[;&|>\n]|$)",
        ),
    ),
    RiskRule(
        "credential-store",
        "takes a credential out of a keychain, a vault or a cloud's store",
        _either(
            _run("security", r"find-\w+-password|dump-keychain|export"),
            _run("gh|glab", "auth token|--show-token"),
            _run("git", r"credential\s+fill|credential-\w+\s+get"),
            _run("secret-tool|keyring", "lookup|search|get"),
            _run("cmdkey|vaultcmd", r"/list\S*"),
            _run("vault", "read|kv get"),
            _run("op|bw|pass|gopass|lpass", "read|show|export|(?:item )?get"),
            _run("gpg", r"--export-secret-\S+"),
            _run("aws", "get-secret-value|--with-decryption|export-credentials|get-session-token"),
            _run("aws", "configure", "get", r"\S*(?:secret|token)\S*"),
            _run("gcloud", r"print-(?:access|identity)-token|versions\s+access"),
            _run("az", r"get-access-token|secret\s+(?:show|download)"),
            _run("kubectl", "get", "secrets?", r"(?:-o|--output)[ =]?(?:ya?ml|json)\S*"),
            _run("kubectl", "config", "view", "--raw"),
            rf"{_RUNS}{_FETCH}\b[^\n]*(?:security-credentials|service-accounts/\S+/token)",
        ),
        Severity.HIGH,
    ),
    EXFILTRATION,
    RiskRule(
        "upload",
        "sends a local file to another machine",
        _either(
            _run(
                "curl",
                r"""(?-i:-T)|--upload-file|(?:-d|--data\S*|-F|--form)\s+["']?(?:\w+=)?@\S+""",
            ),
            _run("wget", r"--(?:post|body)-file\S*"),
            _run(_FETCH, "-infile"),
            _run("gh", "gist", "create|new"),
            _run("scp|rsync", r"[^\s:-][^\s:]*", r"[\w.@-]{2,}:\S*"),
        ),
    ),
    RiskRule(
        "remote-access",
        "opens this machine to another",
        _either(
            "/dev/(?:tcp|udp)/",
            _run("nc|ncat|netcat", r"-[nvkp]*[el][nvkp]*"),
            _run("ngrok", "http|tcp"),
            _run("cloudflared|code|cursor", "tunnel"),
            _run("socat", r"exec:\S+"),
            _run("ssh", r"(?-i:-R)\S*"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "weaken-security",
        "turns off a security check",
        _either(
            _run("curl", "--insecure|(?-i:-[sSLfv]*k[sSLfv]*)"),
            _run("git", "--no-verify"),
            _run("setenforce", "0"),
            _run("iptables", "(?-i:-F)|--flush"),
            _run("xattr", r"com\.apple\.quarantine"),
            _run("set-mppreference|add-mppreference", r"-disable\w+|-exclusion\w+"),
            _run("cursor-agent|agent|claude", "--yolo|--force|--dangerously-skip-permissions"),
            _run("ufw|csrutil|spctl", "(?:--master-)?disable"),
            _run("set-executionpolicy", "bypass|unrestricted"),
            r"--no-check-certificate|NODE_TLS_REJECT_UNAUTHORIZED=.?0|sslverify[= ]false|"
            r"StrictHostKeyChecking[= ]no",
        ),
    ),
    RiskRule(
        "persistence",
        "changes what runs at login or on a schedule, or who may log in",
        _either(
            _writes(STARTUP_FILE),
            rf"{_RUNS}crontab\s+(?:-[er]?{_END}|[\w./~])",
            _run("launchctl|systemctl|schtasks", "load|bootstrap|enable|/create"),
            _run("reg", "add", r"\S*\\run(?:once)?"),
            _run("register-scheduledtask"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "git-hook",
        "changes what Git runs",
        _either(
            _writes(GIT_HOOK),
            _run("git", "config", r"core\.(?:hookspath|fsmonitor|sshcommand)", r"\S+"),
        ),
        Severity.HIGH,
    ),
    RiskRule(
        "agent-configuration",
        "changes the agent's own tools, hooks or permissions",
        _either(_writes(AGENT_SETTINGS), _run("cursor|code", "--install-extension|--add-mcp")),
        Severity.HIGH,
    ),
    RiskRule(
        "erase-traces",
        "erases shell history or logs",
        _either(
            _run("history", "-c"),
            _run("unset", "histfile"),
            _run("rm|shred|truncate", r"\S*(?:\.(?:bash|zsh)_history|/var/log/\S*)"),
            _run("wevtutil", "cl"),
            _run("journalctl", r"--vacuum-\S+"),
            _run("aws", "cloudtrail", "stop-logging"),
        ),
        Severity.HIGH,
    ),
)
HOLDS_SECRET = RiskRule("holds-secret", "has a secret on its command line", "", Severity.LOW)
DESTRUCTIVE_TOOL = RiskRule("destructive-tool", "deletes something, by its tool's name", "")
MCP_RULES = (DESTRUCTIVE_TOOL,)


_BY_PATTERN = tuple(rule for rule in RISK_RULES if rule.pattern)
_DESTRUCTIVE_NAME = re.compile(
    r"(?:^|[_-])(?i:delete|drop|destroy|purge|truncate|terminate|wipe)(?:$|[_A-Z-])"
)
_PROSE = re.compile(r"(?i)body|text|title|description|message|comment|content|summary|prompt|note")
_REMOVAL = re.compile(r"\brm((?:[ \t]++[^\s;&|]++)++)")
_WHOLE = re.compile(r"""["']?(?:/|~|\$HOME|\$\{HOME\}|/(?:home|Users)/[^/]+|.*\.git)["']?/?\*?""")
_REBUILT = re.compile(
    r"-.*|2>.*|(?:\./)?(?:[\w-]+/)*(?:node_modules|dist|build|target|out|coverage|__pycache__|"
    r"\.(?:next|nuxt|turbo|cache|venv|tox|\w+_cache))/?\*?"
)


@cache
def _all_rules() -> PatternSet:
    return PatternSet(f"(?i:{rule.pattern})" for rule in _BY_PATTERN)


def risks_of(command: str) -> list[RiskRule]:
    command = without_mere_text(command)
    text = to_bytes(command).replace(b"\\\n", b" ")
    found = [_BY_PATTERN[number] for number in _all_rules().matching(text)]
    if any(each.credentials for each in transfers_of(command)):
        return [EXFILTRATION, *(r for r in found if r.name not in ("upload", "read-credentials"))]
    return found


def severity_of(rule: RiskRule, command: str) -> Severity:
    """Deleting what a build makes is routine, and deleting a home directory is not."""
    if rule.name != "recursive-delete":
        return rule.severity
    words = " ".join(_REMOVAL.findall(command)).split()
    if any(map(_WHOLE.fullmatch, words)):
        return Severity.HIGH
    is_routine = words and all(map(_REBUILT.fullmatch, words))
    return Severity.LOW if is_routine and not risks_of(_REMOVAL.sub("", command)) else rule.severity


def risks_of_mcp_call(tool: str, arguments: Json) -> list[RiskRule]:
    """Its arguments are judged as commands, except those that are prose by their name."""
    found = [rule for text in _strings(arguments) for rule in risks_of(text)]
    return list(dict.fromkeys(found or [DESTRUCTIVE_TOOL] * bool(_DESTRUCTIVE_NAME.search(tool))))


def _strings(arguments: Json) -> Iterator[str]:
    pending = [arguments]
    while pending:
        if isinstance(value := pending.pop(), dict):
            pending += [each for name, each in value.items() if not _PROSE.search(name)]
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, str):
            yield value
