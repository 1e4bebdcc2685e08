"""Tells a real secret from a placeholder, a reference to a variable, or a piece of code."""

import re
from collections.abc import Callable

from cursorkit.text.jsontext import as_dict, try_parse
from cursorkit.text.protobuf import decode_base64

_LONGEST_JUDGED = 400

_STAND_IN = re.compile(
    rb"(?i:example|placeholder|redacted|change[-_]?(?:me|this)|replace[-_]?(?:me|with|this))"
    rb"|x{5}|X{5}|\*{3}|\.{3}|\xe2\x80[\xa2\xa6]"
    rb"|(?<![A-Za-z0-9])(?i:your|dummy|sample|fake|insert|todo|generate)(?![A-Za-z0-9])"
    rb"|(?i:^your|[-_]here$)"
)
_REFERENCE = re.compile(
    rb"[$#]\{|\$\(|\{\{|\$env:|\$(?:[A-Z_][A-Z0-9_]*|[A-Za-z_]+|\d)$|%\w+%$|%(?:\(\w+\))?s$"
    rb"|\{[\w.]*\}?$|<[A-Za-z_ -]+>?$|\[[A-Za-z_ -]+\]?$"
    rb"|<(?:\||\xef\xbd\x9c).*>$|</?[\w -]+>$|\$\w+(?:\.\w+)+$"  # and a tokenizer's <|im_end|>
)
_NAME_OR_PLACE = re.compile(
    rb"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+$"  # ANOTHER_NAME
    rb"|(?:[a-z]+[-_./:])+(?:password|secret|token|key|credentials)s?(?:[-_.][a-z]+)*(?:[-_]v?\d)?$"
    rb"|--[a-z]|[a-z_-]+[-_]$|[=>]|![01]$|[\w+]+://|(?:~|\.{0,2})(?:/[a-z_.-][a-z0-9_.-]*)+(?:/|$)|[A-Za-z]:[\\/]"
    rb"|[\w./-]+\.(?:pem|key|json|txt|p8|p12|pfx|jks|ya?ml)$|arn:aws|projects/[\w-]+/secrets/"
)
_MEMBER = re.compile(rb"[A-Za-z_]\w*(?:\??\.[A-Za-z_]\w{0,30})+!?$")  # settings.api_key
# A call, an index or a generic type; a pointer; or a variable such as newPassword2.
_EXPRESSION = re.compile(
    rb"[&*!@]?([A-Za-z_][\w.?:]*)[(\[<]|[&*!@][A-Za-z_.]+$|[A-Za-z_]+[!*][)\]:]*$"
    rb"|[a-z][A-Za-z_]*(?i:password|secret|token|key)_?\d$"
)
# The digits that names of types and algorithms have: Uint8Array, Ed25519PrivateKey.
_TECHNICAL = re.compile(
    rb"(?i)(?:int|float|bytes|base|utf|sha|aes|rsa|pkcs|hs|rs|es|[ui])_?"
    rb"(?:1|8|12|16|32|58|64|128|256|384|512|2048|4096)(?!\d)"
    rb"|(?:ed|x)?25519|(?:sec)?p(?:256|384)(?:[kr]1)?|x509(?:certificate2)?|(?:oauth|argon|pbkdf|ec|b)(?:2|64)(?!\d)|md5"
    rb"|k8s|s3(?!cr)|v\d\b"
)
_WORDS = re.compile(
    rb"(?:[A-Z]?[a-z]{2,}+|[A-Z]++(?![a-z])|[A-Z]{2,}(?=[A-Z][a-z])"
    rb"|[A-Z][fnsty](?![a-z])|^[a-z]\.|\W|_)*+"
)
# What is meant to be seen, or is encrypted or hashed already.
_PUBLIC_VALUE = re.compile(
    rb"pk[_-](?:live|test|lf)[_-]|pk\.eyJ|phc_|sb_publishable_|age1|ssh-(?:rsa|ed)|ENC[\[(]"
    rb"|\$(?:2[aby]|argon2\w*|[156y]|apr1|scrypt)\$|pbkdf2[_:]|vault:|\$ANSIBLE_VAULT"
)
_HARMLESS_NAME = re.compile(
    rb"(?i)(?<![a-z])(?:(?:page|next|continuation|cursor|sync|cancel\w*|idempotency|[cx]srf"
    rb"|[be]os|eot|pad|unk|sep|cls|mask|stop|start|end|special)[_-]?token"
    rb"|(?:public|pub|publishable|anon|site|cache|idempotency|partition|sort|row|object|s3|storage"
    rb"|foreign|lock|dedup|gpg|host|search|project|issue)(?:[_-]api)?[_-]?key"
    rb"|(?:cache|idempotency)\w*key|checksum/[\w-]+)\W{1,8}$"
)
_BASE64_RUN = re.compile(rb"(?=.*[A-Z].*[A-Z].*[A-Z])[A-Za-z0-9+/]{48,}")
_CHANGE_OF_KIND = re.compile(rb"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])")
_STOCK_WORDS = frozenset(
    b"password passwd pass pwd secret token key apikey api access auth my the a some new old db "
    b"user username admin root test testing dev local default string str value none null nil "
    b"undefined true false required optional postgres mysql redis guest foo bar baz abc xyz "
    b"hidden masked super strong secure bearer basic name mock fake dummy example invalid wrong "
    b"valid expired incorrect correct not set is empty client here goes".split()
)
_WORD_BREAK = re.compile(rb"[-_ .]+|(?<=[a-z])(?=[A-Z])|^my(?=[a-z]{4})|\d{1,6}$")
_HASH_OR_UUID = re.compile(
    rb"[0-9a-fA-F]{32,128}$|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$|sha\d+[-:]"
)
_DIGIT_OR_SIGN = re.compile(rb"[\d!#$%^*@]")
_CAPITALS = bytes(range(ord("A"), ord("Z") + 1))
_LETTER = re.compile(rb"[A-Za-z]")
_LONG_RUN = re.compile(rb"[A-Za-z0-9]{16,}")


def is_reference(value: bytes) -> bool:
    """`$TOKEN`, `%TOKEN%`, `{{ token }}`, `<token>`: it says where the secret is, not what."""
    return _REFERENCE.match(value[:_LONGEST_JUDGED]) is not None


def is_token(value: bytes) -> bool:
    """For a value that already has a provider's prefix and length."""
    return len(set(value[-16:])) > 2 and not _STAND_IN.search(value[:_LONGEST_JUDGED])


def is_random_token(value: bytes) -> bool:
    """For a prefix such as `sk-`, which also begins names made of words."""
    return is_token(value) and _is_mixed(value) and _has_random_run(value)


def is_opaque_token(value: bytes) -> bool:
    """For a prefix such as `hvs.`, which could also be an object with a long member."""
    return is_token(value) and not _is_words(value)


def is_key_block(value: bytes) -> bool:
    body = value[:_LONGEST_JUDGED].split(b"-----")[2]
    return len(set(body)) > 8


def is_encoded_key(value: bytes) -> bool:
    return b"PRIVATE KEY" in decode_base64(value[:64])


def is_encoded_login(value: bytes) -> bool:
    """`user:password` in base64."""
    login = decode_base64(value[:_LONGEST_JUDGED])
    return login.isascii() and is_password(login.partition(b":")[2])


def is_jwt(value: bytes) -> bool:
    return "alg" in as_dict(try_parse(decode_base64(value.partition(b".")[0]))) and is_token(value)


def is_discord_token(value: bytes) -> bool:
    """It begins with the bot's number."""
    return decode_base64(value.partition(b".")[0]).isdigit() and is_token(value)


def is_phrase(value: bytes) -> bool:
    """Those that are published for tests repeat one word."""
    words = value.split()
    return len(words) % 3 == 0 and len(set(words)) > 9 and not {b"the", b"and"} & {*words}


def is_passphrase(value: bytes) -> bool:
    """Words that were drawn at random, and so say nothing of logins."""
    return is_token(value) and _STOCK_WORDS.isdisjoint(value.split(b"-"))


def is_password(value: bytes) -> bool:
    """For a place where nothing but a password stands."""
    value = value[:_LONGEST_JUDGED]
    if len(value) < 4 or is_reference(value) or not is_token(value):
        return False
    return not all(word.lower() in _STOCK_WORDS for word in _WORD_BREAK.split(value) if word)


def is_setting(value: bytes) -> bool:
    """For the value of a variable with a secret's name, which may also be code or a path."""
    value = value[:_LONGEST_JUDGED]
    if len(value) < 6 or not is_password(value) or _NAME_OR_PLACE.match(value):
        return False
    return not _MEMBER.match(value) or _is_random(value)


def is_literal(value: bytes) -> bool:
    """For prose and source code, where most of what follows `password:` is no password."""
    return len(value) >= 8 and b" " not in value and _is_mixed(value) and is_setting(value)


def is_opaque_literal(value: bytes) -> bool:
    """For a name as vague as `token`, which is given to ids and digests too."""
    return len(value) >= 16 and is_literal(value) and not _HASH_OR_UUID.match(value)


def is_long_literal(value: bytes) -> bool:
    """For a name that is given to keys, some of them hexadecimal, and to labels."""
    return is_literal(value) and (_is_random(value) or _HASH_OR_UUID.match(value) is not None)


def is_harmless(before: bytes, value: bytes) -> bool:
    """For a value that is known by its place: whether it, or what leads to it, says otherwise."""
    value = value[:_LONGEST_JUDGED]
    if _PUBLIC_VALUE.match(value) or _HARMLESS_NAME.search(before):
        return True
    return not before.endswith((b'"', b"'")) and _is_code(before, value)


def is_in_base64(before: bytes, value: bytes) -> bool:
    """An image holds every short prefix somewhere."""
    is_joined = before.endswith((b"+", b"/")) and value[:12].isalnum()
    return is_joined and _BASE64_RUN.fullmatch(before) is not None


def _is_code(before: bytes, value: bytes) -> bool:
    if expression := _EXPRESSION.match(value):
        if expression[1]:
            return _is_words(_TECHNICAL.sub(b"_", expression[1]).rstrip(b"0123456789"))
        # In a command, a URL or an .env file, only a parameter of a query is no password.
        return before.endswith(b" ") or not is_password(value.lstrip(b"@&"))
    plain = _TECHNICAL.sub(b"_", value)
    return plain != value and _is_words(plain)


def _is_words(value: bytes) -> bool:
    return _WORDS.fullmatch(value[:_LONGEST_JUDGED]) is not None and not _is_random(value, 3.5)


def _is_random(value: bytes, run_length: float = 4.5) -> bool:
    """Names change case once a word, and random text at every second or third character."""
    value = value[:_LONGEST_JUDGED]
    return len(value) >= 16 and len(_CHANGE_OF_KIND.findall(value)) * run_length >= len(value)


def _has_random_run(value: bytes) -> bool:
    run = max(_LONG_RUN.findall(value[:_LONGEST_JUDGED]), key=len, default=b"")
    return len(set(run)) > 8 and not _is_words(run)


def _is_mixed(value: bytes) -> bool:
    capitals = len(value) - len(value.translate(None, _CAPITALS))
    is_long_enough = len(value) >= 32 or (len(value) >= 12 and capitals * 3 > len(value))
    has_both_cases = is_long_enough and not value.islower() and not value.isupper()
    return bool(_LETTER.search(value) and (_DIGIT_OR_SIGN.search(value) or has_both_cases))


CHECKS: dict[str, Callable[[bytes], bool]] = {
    "token": is_token,
    "random": is_random_token,
    "opaque": is_opaque_token,
    "key-block": is_key_block,
    "encoded-key": is_encoded_key,
    "encoded-login": is_encoded_login,
    "jwt": is_jwt,
    "discord-token": is_discord_token,
    "phrase": is_phrase,
    "passphrase": is_passphrase,
    "password": is_password,
    "setting": is_setting,
    "literal": is_literal,
    "opaque-literal": is_opaque_literal,
    "long-literal": is_long_literal,
}
"""By the names that rules.toml gives them."""
