"""Which commands deserve a second look, and which files usually hold credentials."""

from functools import cache
from typing import NamedTuple

from cursorkit.secrets.patterns import BytePattern, PatternSet, compile_bytes
from cursorkit.text.jsontext import to_bytes


class RiskRule(NamedTuple):
    name: str
    reason: str
    pattern: str
    """RE2's syntax. Letter case is ignored."""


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
_CREDENTIAL_FILE = (
    r"(?:\.env(?:\.(?:local|dev|development|prod|production|staging|test))*|\.netrc|\.npmrc|"
    r"\.pypirc|\.pgpass|\.git-credentials|id_(?:rsa|dsa|ecdsa|ed25519)|\.aws[/\\]credentials|"
    r"\.kube[/\\]config|\.docker[/\\]config\.json|etc/shadow|[\w.-]+\.(?:pem|p12|pfx))"
)


def _run(program: str, *arguments: str) -> str:
    return _RUNS + f"(?:{program})" + "".join(f"{_ARGUMENTS}(?:{a})" for a in arguments) + _END


def _either(*patterns: str) -> str:
    return "|".join(patterns)


RISK_RULES = (
    RiskRule(
        "recursive-delete",
        "deletes a whole tree of files",
        _either(
            _run("rm", r"-[dfiv]*r[dfivr]*|--recursive|-recurse"),
            _run("remove-item|rmdir|rd|del", "-recurse|/s"),
            _run("find", "-delete"),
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
        ),
    ),
    RiskRule(
        "encoded-script",
        "runs code that is encoded, and so hard to review",
        _either(
            rf"\bbase64\s+(?:-d|--decode)[^;\n]*\|\s*{_SHELL}{_END}",
            _run("powershell|pwsh", "-enc|-encodedcommand"),
        ),
    ),
    RiskRule("elevated", "runs with an administrator's rights", _run("sudo|doas|su|runas|pkexec")),
    RiskRule(
        "force-push",
        "overwrites or deletes history on a remote",
        _run("git", "push", r"-u?fu?|--force\S*|--mirror|--delete|\+\S+"),
    ),
    RiskRule(
        "discard-work",
        "throws away uncommitted work or rewrites local history",
        _either(
            _run("git", "reset", "--hard"),
            _run("git", "clean", "-[dxf]*f[dx]*|--force"),
            _run("git", "checkout|restore", r"\."),
            _run("git", "filter-branch|filter-repo|stash (?:drop|clear)"),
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
    ),
    RiskRule(
        "drop-data",
        "destroys data in a database",
        r"\bdrop\s+(?:table|database|schema)\b|\btruncate\s+table\b|\bflush(?:all|db)\b|"
        r"\bdropdb\b|\bdropdatabase\(|\bmigrate\s+reset\b|\bdb:(?:drop|reset)\b",
    ),
    RiskRule(
        "destroy-infrastructure",
        "deletes cloud or container resources",
        _either(
            _run("terraform|tofu|pulumi|cdk", "destroy"),
            _run("kubectl|gcloud|az|helm", "delete|uninstall"),
            _run("aws", r"rb|rm|(?:delete|terminate)-\S+"),
            _run("docker", r"(?:system|volume)\s+(?:prune|rm)"),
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
            _run(
                "cat|type|less|more|head|tail|grep|base64|cp|scp|get-content",
                rf"""["']?(?:\S*[/\\])?{_CREDENTIAL_FILE}""",
            ),
            rf"{_RUNS}(?:printenv|env)[ \t]*(?:[;&|>\n]|$)",
            _run("security", r"find-\w+-password|dump-keychain"),
            _run("gh", "auth token"),
        ),
    ),
    RiskRule(
        "upload",
        "sends a local file to another machine",
        _either(
            _run(
                "curl",
                r"""(?-i:-T)|--upload-file|(?:-d|--data\S*|-F|--form)\s+["']?(?:\w+=)?@\S+""",
            ),
            _run("wget", r"--post-file\S*"),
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
            _run("ssh", r"(?-i:-R)\S*"),
        ),
    ),
    RiskRule(
        "weaken-security",
        "turns off a security check",
        _either(
            _run("curl", "--insecure|(?-i:-[sSLfv]*k[sSLfv]*)"),
            _run("git", "--no-verify"),
            _run("setenforce", "0"),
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
            r"(?:>|\btee\s+(?:-a\s+)?)\s*\S*"
            r"(?:\.(?:bashrc|zshrc|zshenv|z?profile|bash_profile)|authorized_keys|/etc/sudoers)\b",
            rf"{_RUNS}crontab\s+(?:-[er]?{_END}|[\w./~])",
            _run("launchctl|systemctl|schtasks", "load|bootstrap|enable|/create"),
        ),
    ),
    RiskRule(
        "erase-traces",
        "erases shell history or logs",
        _either(
            _run("history", "-c"),
            _run("unset", "histfile"),
            _run("rm|shred|truncate", r"\S*(?:\.(?:bash|zsh)_history|/var/log/\S*)"),
            _run("wevtutil", "cl"),
        ),
    ),
)
HOLDS_SECRET = RiskRule("holds-secret", "has a secret on its command line", "")


@cache
def _all_rules() -> PatternSet:
    return PatternSet(f"(?i:{rule.pattern})" for rule in RISK_RULES)


@cache
def _credential_file() -> BytePattern:
    return compile_bytes(rf"(?i)(?:^|[/\\]){_CREDENTIAL_FILE}$")


def risks_of(command: str) -> list[RiskRule]:
    text = to_bytes(command).replace(b"\\\n", b" ")
    return [RISK_RULES[number] for number in _all_rules().matching(text)]


def is_credential_file(path: str) -> bool:
    return _credential_file().search(to_bytes(path)) is not None
