"""Tells a real secret from a placeholder, a reference to a variable, or a piece of code."""

import base64
import binascii
import re

from cursorkit.text.jsontext import as_dict, try_parse

_LONGEST_JUDGED = 400

_STAND_IN = re.compile(
    rb"(?i:example|placeholder|redacted|change[-_]?(?:me|this)|replace[-_]?(?:me|with|this))"
    rb"|x{5}|X{5}|\*{3}|\.{3}|\xe2\x80[\xa2\xa6]"
    rb"|(?<![A-Za-z0-9])(?i:your|dummy|sample|fake|insert|todo)(?![A-Za-z0-9])"
    rb"|(?i:^your|[-_]here$)"
)
_REFERENCE = re.compile(
    rb"[$#]\{|\$\(|\{\{|\$env:|\$(?:[A-Z_][A-Z0-9_]*|[A-Za-z_]+|\d)$|%\w+%$|%(?:\(\w+\))?s$"
    rb"|\{[\w.]*\}?$|<[A-Za-z_ -]+>?$|\[[A-Za-z_ -]+\]?$"
)
_CODE = re.compile(
    rb"[A-Za-z_][\w.?]*[(\[<]"  # a call, an index or a generic type
    rb"|[A-Za-z_]\w*(?:\??\.[A-Za-z_]\w{0,30})+!?$"  # settings.api_key
    rb"|[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+$"  # ANOTHER_NAME
    rb"|[=>]|![01]$|[\w+]+://|(?:~|\.{0,2})(?:/[a-z_.-][a-z0-9_.-]*)+(?:/|$)|[A-Za-z]:[\\/]"
)
_STOCK_WORDS = frozenset(
    b"password passwd pass pwd secret token key apikey api access auth my the a some new old db "
    b"user username admin root test testing dev local default string str value none null nil "
    b"undefined true false required optional postgres mysql redis guest foo bar baz abc xyz "
    b"hidden masked super strong secure bearer basic name".split()
)
_WORD_BREAK = re.compile(rb"[-_ .]+|(?<=[a-z])(?=[A-Z])|^my(?=[a-z]{4})|\d{1,6}$")
_HASH_OR_UUID = re.compile(
    rb"[0-9a-fA-F]{32,128}$|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$|sha\d+[-:]"
)
_DIGIT = re.compile(rb"\d")
_LETTER = re.compile(rb"[A-Za-z]")
_LONG_RUN = re.compile(rb"[A-Za-z0-9]{16}")


def is_reference(value: bytes) -> bool:
    """`$TOKEN`, `%TOKEN%`, `{{ token }}`, `<token>`: it says where the secret is, not what."""
    return _REFERENCE.match(value[:_LONGEST_JUDGED]) is not None


def is_token(value: bytes) -> bool:
    """For a value that already has a provider's prefix and length."""
    return len(set(value[-16:])) > 2 and not _STAND_IN.search(value[:_LONGEST_JUDGED])


def is_random_token(value: bytes) -> bool:
    """For a prefix such as `sk-`, which also begins names made of words."""
    return is_token(value) and _is_mixed(value) and _LONG_RUN.search(value) is not None


def is_key_block(value: bytes) -> bool:
    body = value[:_LONGEST_JUDGED].split(b"-----")[2]
    return len(set(body)) > 8


def is_jwt(value: bytes) -> bool:
    try:
        header = base64.urlsafe_b64decode(value.partition(b".")[0] + b"==")
    except binascii.Error:
        return False
    return "alg" in as_dict(try_parse(header)) and is_token(value)


def is_password(value: bytes) -> bool:
    """For a place where nothing but a password stands."""
    value = value[:_LONGEST_JUDGED]
    if len(value) < 4 or is_reference(value) or not is_token(value):
        return False
    return not all(word.lower() in _STOCK_WORDS for word in _WORD_BREAK.split(value) if word)


def is_setting(value: bytes) -> bool:
    """For the value of a variable with a secret's name, which may also be code or a path."""
    value = value[:_LONGEST_JUDGED]
    return len(value) >= 6 and is_password(value) and not _CODE.match(value)


def is_literal(value: bytes) -> bool:
    """For prose and source code, where most of what follows `password:` is no password."""
    return len(value) >= 8 and b" " not in value and _is_mixed(value) and is_setting(value)


def is_opaque_literal(value: bytes) -> bool:
    """For a name as vague as `token`, which is given to ids and digests too."""
    return len(value) >= 16 and is_literal(value) and not _HASH_OR_UUID.match(value)


def _is_mixed(value: bytes) -> bool:
    has_both_cases = len(value) >= 32 and not value.islower() and not value.isupper()
    return bool(_LETTER.search(value) and (_DIGIT.search(value) or has_both_cases))
