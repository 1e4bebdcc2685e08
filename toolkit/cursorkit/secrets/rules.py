"""What a secret looks like. A new kind is one new row, and a pair of examples in the tests.

The patterns are RE2's. Each also has to match its secret inside JSON strings, at any depth of
escaping, because together they are the filter that raw rows go through.
"""

from collections.abc import Callable
from dataclasses import dataclass

from cursorkit.secrets import plausible


@dataclass(frozen=True)
class Rule:
    kind: str
    pattern: str
    """The last group that took part in a match is the secret."""
    is_real: Callable[[bytes], bool] = plausible.is_token
    masks_doubtful: bool = True
    """What `is_real` rejects raises no alarm, but is masked all the same."""


# Not after a letter or digit, unless that ends an escape, a percent code or a colour code.
WORD_START = r"(?:^|[^A-Za-z0-9]|\\[nrtbf]|\\u00[0-9a-fA-F]{2}|%[0-9A-F]{2}|\[[0-9;]*[mK])"
_SPACE = r"(?:[ \t]|\\+t)"
_QUOTE = r"""\\*["']"""
_ESCAPE = r"\\+[^\s\"'nrt\\]"
_BARE = rf"""(?:[^\s"'`\\]|{_ESCAPE})"""
_VALUE = rf"""(?:\\*"((?:[^"\r\n\\]|{_ESCAPE})+)|\\*'((?:[^'\r\n\\]|{_ESCAPE})+)|({_BARE}+))"""
_VALUE_WITH_DIGIT = rf"(?:{_QUOTE})?({_BARE}*[0-9]{_BARE}*)"
_URL_SAFE = "[A-Za-z0-9_-]"
_BASE64 = "[A-Za-z0-9+/=]"
_IN_URL = r"""\s"`/\\"""

_KEY_GAP = r"(?:[^A-Za-z]|\\[nr]|(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{0,48})*?"
_KEY_LABEL = r"[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
_ENV_NAME = (
    r"(?:SECRET|TOKEN|PASSWORD|PASSWD|PASSPHRASE|_PASS|_PWD|CREDENTIALS?|"
    r"(?:API|ACCESS|SECRET|PRIVATE|ENCRYPTION|SIGNING|MASTER|APP|AUTH|LICENSE|ROLE|ACCOUNT|ADMIN|"
    r"CLIENT|SERVICE|JWT|OPENAI|STRIPE)_?KEY)"
    r"(?:_?[0-9]{1,2}|_(?:BASE|PROD|PRODUCTION|LIVE|DEV|TEST|STAGING))?"
)
_NAME = (
    r"(?i:pass(?:word|wd|phrase)|secret|(?:api|access|account|private|secret)[_-]?key|"
    r"(?:auth|access|api|refresh|bot|session)[_-]?token)"
)
_ASSIGNED = rf"(?:{_QUOTE})?{_SPACE}*(?::=|=>|[=:]){_SPACE}*"
_WORDS = r"(?: [^\s|;&]+){0,12}?"


def _token(kind: str, pattern: str, is_real: Callable[[bytes], bool] = plausible.is_token) -> Rule:
    return Rule(kind, f"{WORD_START}({pattern})", is_real, is_real is plausible.is_token)


# Where two rules match the same text, the earlier one names it.
RULES = (
    Rule(
        "private-key",
        rf"(-----BEGIN {_KEY_LABEL}(?:{_KEY_GAP}{_BASE64}{{20,}})+"
        rf"(?:(?:{_KEY_GAP}{_BASE64}+){{0,2}}{_KEY_GAP}-----END {_KEY_LABEL})?)",
        plausible.is_key_block,
    ),
    _token("aws-access-key", r"(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    Rule(
        "aws-secret-key",
        rf"(?i:secret[_ -]?access[_ -]?key|aws[_-]?secret[_-]?key)(?:{_ASSIGNED}| )(?:{_QUOTE})?"
        rf"({_BASE64}{{40,}})",
    ),
    _token("google-api-key", rf"AIza{_URL_SAFE}{{35,}}"),
    _token("google-oauth-token", rf"ya29\.[A-Za-z0-9_.-]{{30,}}|GOCSPX-{_URL_SAFE}{{24,}}"),
    Rule("azure-key", rf"(?:Account|SharedAccess)Key=({_BASE64}{{40,}})"),
    _token("digitalocean-token", r"do[opr]_v1_[0-9a-f]{64}"),
    _token("github-token", r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_[A-Za-z0-9_]{40,}"),
    _token("gitlab-token", rf"glpat-{_URL_SAFE}{{20,}}(?:\.[0-9a-z]{{2}}\.[0-9a-z]+)?"),
    _token("anthropic-key", rf"sk-ant-{_URL_SAFE}{{24,}}"),
    _token("openrouter-key", r"sk-or-v1-[0-9a-f]{32,}"),
    _token("openai-key", rf"sk-(?:proj|svcacct|admin)-{_URL_SAFE}{{32,}}"),
    _token("openai-key", rf"sk-{_URL_SAFE}{{24,}}", plausible.is_random_token),
    _token("huggingface-token", r"hf_[A-Za-z0-9]{34,}"),
    _token("groq-key", r"gsk_[A-Za-z0-9]{48,}"),
    _token("xai-key", r"xai-[A-Za-z0-9]{60,}"),
    _token("slack-token", r"(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{18,}"),
    Rule("slack-webhook", r"hooks\.slack\.com/services/(T[A-Z0-9]+/B[A-Z0-9]+/[A-Za-z0-9]{20,})"),
    _token("stripe-key", r"[sr]k_(?:live|test)_[A-Za-z0-9]{20,}|whsec_[A-Za-z0-9]{24,}"),
    _token("sendgrid-key", rf"SG\.{_URL_SAFE}{{22}}\.{_URL_SAFE}{{40,}}"),
    _token("npm-token", r"npm_[A-Za-z0-9]{36,}"),
    _token("pypi-token", rf"pypi-AgE{_URL_SAFE}{{40,}}"),
    _token(
        "jwt", rf"eyJ{_URL_SAFE}{{8,}}\.{_URL_SAFE}{{8,}}\.{_URL_SAFE}{{10,}}", plausible.is_jwt
    ),
    Rule(
        "url-password",
        rf"://(?:[^:'{_IN_URL}]|{_ESCAPE})*:((?:[^{_IN_URL}]|{_ESCAPE})+)@[A-Za-z0-9\[${{<%]",
        plausible.is_password,
    ),
    Rule(
        "authorization-header",
        rf"(?i:authorization{_ASSIGNED}(?:{_QUOTE})?(?:bearer|basic|token)) +({_BARE}+)",
        plausible.is_literal,
    ),
    Rule("env-secret", rf"{_ENV_NAME}={_VALUE}", plausible.is_setting),
    Rule(
        "command-password",
        rf"(?:--(?:[a-z]+-)?(?:password|token|secret|api-key)[= ]|{WORD_START}sshpass -p ?|"
        rf"{WORD_START}(?:mysql|mysqldump|mariadb){_WORDS} -p|{WORD_START}redis-cli{_WORDS} -a |"
        rf"{WORD_START}docker login{_WORDS} -p ){_VALUE}",
        plausible.is_literal,
    ),
    Rule(
        "command-password",
        rf"{WORD_START}curl{_WORDS} (?:-u ?|--user[ =])(?:{_QUOTE})?[^\s:]*:({_BARE}+)",
        plausible.is_password,
    ),
    Rule("assigned-secret", rf"{_NAME}={_VALUE}", plausible.is_literal),
    Rule("assigned-secret", _NAME + _ASSIGNED + _VALUE_WITH_DIGIT, plausible.is_literal, False),
    Rule(
        "assigned-secret",
        rf"{WORD_START}(?i:token){_ASSIGNED}{_VALUE_WITH_DIGIT}",
        plausible.is_opaque_literal,
        False,
    ),
    Rule("env-secret", _ENV_NAME + _ASSIGNED + _VALUE_WITH_DIGIT, plausible.is_literal, False),
)
