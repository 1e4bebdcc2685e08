"""Recognises, by path, files that usually hold credentials or that control what runs later."""

import re
from functools import lru_cache

from cursorkit.commands.audit.model import RiskRule, Severity

CREDENTIAL_FILE = (
    r"(?:\.env(?:\.(?:local|dev|development|prod|production|staging|test))*|[._]netrc|\.npmrc|"
    r"\.pypirc|\.pgpass|\.my\.cnf|\.git-credentials|\.vault-token|\.s3cfg|\.boto|\.envrc|"
    r"id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|\.aws[/\\](?:credentials|sso[/\\]cache[/\\]\S+)|"
    r"\.kube[/\\]config|kubeconfig|\.docker[/\\]config\.json|gh[/\\]hosts\.yml|"
    r"application_default_credentials\.json|gcloud[/\\](?:credentials|access_tokens)\.db|"
    r"\.azure[/\\](?:msal_token_cache|accesstokens)\.\w+|credentials\.(?:json|toml|tfrc\.json)|"
    r"service[-_]?account[\w-]*\.json|terraform\.tfstate|\.cursor[/\\](?:mcp|auth)\.json|"
    r"mcp-auth\.json|logins\.json|key4\.db|login.{1,2}data|wallet\.dat|etc/shadow|"
    r"[\w.-]+\.(?:pem|p12|pfx|kdbx|keychain-db|keystore|jks))"
)
STARTUP_FILE = (
    r"(?:\.(?:bashrc|bash_profile|bash_login|zshrc|zshenv|zlogin|z?profile|cshrc|xprofile)|"
    r"config\.fish|\w*\.?\w*_?profile\.ps1|authorized_keys|\.ssh[/\\](?:config|rc)|"
    r"etc/(?:sudoers|profile|crontab|rc\.local|ld\.so\.preload|environment)|"
    r"etc/(?:sudoers\.d|profile\.d|cron\.\w+|init\.d|systemd/system)/[^/\s]+|"
    r"launch(?:agents|daemons)/[^/\s]+|\.config/(?:autostart|systemd/user)/[^/\s]+|"
    r"programs[/\\]startup[/\\][^/\\\s]+)"
)
GIT_HOOK = (
    r"(?:\.git[/\\](?:hooks[/\\][\w.-]+|config)|\.(?:husky|githooks)[/\\][\w.-]+|\.gitconfig)"
)
AGENT_SETTINGS = (
    r"(?:\.?mcp\.json|\.cursor[/\\](?:(?:hooks|permissions|sandbox|cli|cli-config|worktrees|"
    r"environment)\.json|(?:hooks|plugins|managed)[/\\]\S+)|cursor[/\\]hooks\.json|\.cursorignore|"
    r"\.claude[/\\](?:settings(?:\.local)?\.json|hooks[/\\]\S+)|cursor[/\\]user[/\\]settings\.json)"
)
_AGENT_INSTRUCTIONS = (
    r"(?:\.cursorrules|agents\.md|claude(?:\.local)?\.md|"
    r"\.(?:cursor|claude|agents|codex)[/\\](?:rules|skills|commands|agents)[/\\].+)"
)
_AUTOMATION_FILE = (
    r"(?:\.github[/\\]workflows[/\\].+|\.gitlab-ci\.yml|\.vscode[/\\](?:tasks|settings)\.json|"
    r"devcontainer\.json|\.pre-commit-config\.yaml)"
)
_CREDENTIAL_FOLDER = r"\.(?:ssh|aws|gnupg|kube|azure|password-store)[/\\]?\*?"

EDIT_RULES = (
    RiskRule(
        "persistence",
        "changes what runs at login or on a schedule, or who may log in",
        STARTUP_FILE,
        Severity.HIGH,
    ),
    RiskRule("git-hook", "changes what Git runs", GIT_HOOK, Severity.HIGH),
    RiskRule(
        "agent-configuration",
        "changes the agent's own tools, hooks or permissions",
        AGENT_SETTINGS,
        Severity.HIGH,
    ),
    RiskRule(
        "agent-instructions",
        "changes what the agent is told in later chats",
        _AGENT_INSTRUCTIONS,
        Severity.LOW,
    ),
    RiskRule(
        "automation", "changes what an editor or a CI job runs", _AUTOMATION_FILE, Severity.LOW
    ),
)
# Only this many characters at the end of a path are matched.
_MATCHED_PATH_LENGTH = 400


@lru_cache(maxsize=16)
def _path_suffix_regex(pattern: str) -> re.Pattern[str]:
    """Compiles a pattern to match whole segments at the end of a path, ignoring case."""
    return re.compile(rf"(?i)(?:^|[/\\])(?:{pattern})$")


def is_credential_file(path: str) -> bool:
    """Returns whether a path names a file that usually holds credentials, such as `.env`."""
    return _path_suffix_regex(CREDENTIAL_FILE).search(path[-_MATCHED_PATH_LENGTH:]) is not None


def is_credential_path(path: str) -> bool:
    """Returns whether a path names a credential file, or a folder of them such as `.ssh`."""
    folder_match = _path_suffix_regex(_CREDENTIAL_FOLDER).search(path[-_MATCHED_PATH_LENGTH:])
    return bool(folder_match) or is_credential_file(path)


@lru_cache(maxsize=8192)
def risks_of_editing(path: str) -> list[RiskRule]:
    """Returns the risk rules that apply to changing or deleting the file at a path."""
    path_end = path[-_MATCHED_PATH_LENGTH:]
    return [rule for rule in EDIT_RULES if _path_suffix_regex(rule.pattern).search(path_end)]
