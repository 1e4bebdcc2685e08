"""Tells a real secret from a placeholder, a reference to a variable, or a piece of code."""

import re
from collections.abc import Callable

from cursorkit.text.jsontext import as_dict, try_parse
from cursorkit.text.protobuf import decode_base64

_MAX_CHECKED_BYTES = 400

_PLACEHOLDER = re.compile(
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
_NAME_OR_PATH = re.compile(
    rb"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+$"  # ANOTHER_NAME
    rb"|(?:[a-z]+[-_./:])+(?:password|secret|token|key|credentials)s?(?:[-_.][a-z]+)*(?:[-_]v?\d)?$"
    rb"|--[a-z]|[a-z_-]+[-_]$|[=>]|![01]$|[\w+]+://|(?:~|\.{0,2})(?:/[a-z_.-][a-z0-9_.-]*)+(?:/|$)|[A-Za-z]:[\\/]"
    rb"|[\w./-]+\.(?:pem|key|json|txt|p8|p12|pfx|jks|ya?ml)$|arn:aws|projects/[\w-]+/secrets/"
)
_MEMBER_ACCESS = re.compile(rb"[A-Za-z_]\w*(?:\??\.[A-Za-z_]\w{0,30})+!?$")  # settings.api_key
# A call, an index or a generic type; a pointer; or a variable such as newPassword2.
_EXPRESSION = re.compile(
    rb"[&*!@]?([A-Za-z_][\w.?:]*)[(\[<]|[&*!@][A-Za-z_.]+$|[A-Za-z_]+[!*][)\]:]*$"
    rb"|[a-z][A-Za-z_]*(?i:password|secret|token|key)_?\d$"
)
# The digits that names of types and algorithms have: Uint8Array, Ed25519PrivateKey.
_TECHNICAL_NUMBER = re.compile(
    rb"(?i)(?:int|float|bytes|base|utf|sha|aes|rsa|pkcs|hs|rs|es|[ui])_?"
    rb"(?:1|8|12|16|32|58|64|128|256|384|512|2048|4096)(?!\d)"
    rb"|(?:ed|x)?25519|(?:sec)?p(?:256|384)(?:[kr]1)?|x509(?:certificate2)?|(?:oauth|argon|pbkdf|ec|b)(?:2|64)(?!\d)|md5"
    rb"|k8s|s3(?!cr)|v\d\b"
)
_WORDS = re.compile(
    rb"(?:[A-Z]?[a-z]{2,}+|[A-Z]++(?![a-z])|[A-Z]{2,}(?=[A-Z][a-z])"
    rb"|[A-Z][fnsty](?![a-z])|^[a-z]\.|\W|_)*+"
)
# The prefixes of values that are meant to be public, or are encrypted or hashed already.
_PUBLIC_VALUE = re.compile(
    rb"pk[_-](?:live|test|lf)[_-]|pk\.eyJ|phc_|sb_publishable_|age1|ssh-(?:rsa|ed)|ENC[\[(]"
    rb"|\$(?:2[aby]|argon2\w*|[156y]|apr1|scrypt)\$|pbkdf2[_:]|vault:|\$ANSIBLE_VAULT"
)
# Names that end in `token` or `key` and hold no secret, such as `page_token` or `cache_key`.
_HARMLESS_NAME = re.compile(
    rb"(?i)(?<![a-z])(?:(?:page|next|continuation|cursor|sync|cancel\w*|idempotency|[cx]srf"
    rb"|[be]os|eot|pad|unk|sep|cls|mask|stop|start|end|special)[_-]?token"
    rb"|(?:public|pub|publishable|anon|site|cache|idempotency|partition|sort|row|object|s3|storage"
    rb"|foreign|lock|dedup|gpg|host|search|project|issue)(?:[_-]api)?[_-]?key"
    rb"|(?:cache|idempotency)\w*key|checksum/[\w-]+)\W{1,8}$"
)
_BASE64_RUN = re.compile(rb"(?=.*[A-Z].*[A-Z].*[A-Z])[A-Za-z0-9+/]{48,}")
_CHARACTER_CLASS_CHANGE = re.compile(rb"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])")
_PLACEHOLDER_WORDS = frozenset(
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
_DIGIT_OR_SYMBOL = re.compile(rb"[\d!#$%^*@]")
_CAPITALS = bytes(range(ord("A"), ord("Z") + 1))
_LETTER = re.compile(rb"[A-Za-z]")
_LONG_TOKEN = re.compile(rb"[\w+/=.~-]{32,}")
_LONG_RUN = re.compile(rb"[A-Za-z0-9]{16,}")


def is_reference(value: bytes) -> bool:
    """Returns True if a value only says where a secret is kept.

    Examples are `$TOKEN`, `%TOKEN%`, `{{ token }}` and `<token>`.
    """
    return _REFERENCE.match(value[:_MAX_CHECKED_BYTES]) is not None


def is_token(value: bytes) -> bool:
    """Returns True unless a value ends in repeated filler or holds a word such as `example`.

    This check suffices for a value that already has a provider's prefix and length.
    """
    has_varied_end = len(set(value[-16:])) > 2
    return has_varied_end and not _PLACEHOLDER.search(value[:_MAX_CHECKED_BYTES])


def is_random_token(value: bytes) -> bool:
    """Returns True if a token is no placeholder and holds a long run of random characters.

    This check is for a prefix such as `sk-`, which also begins names made of words.
    """
    return is_token(value) and _mixes_character_classes(value) and _has_random_run(value)


def is_opaque_token(value: bytes) -> bool:
    """Returns True if a token is no placeholder and is not made of words.

    This check is for a prefix such as `hvs.`, which could also be an object with a long member.
    """
    return is_token(value) and not _is_made_of_words(value)


def is_key_block(value: bytes) -> bool:
    """Returns True if the body of a PEM block is varied enough to be a real key."""
    body = value[:_MAX_CHECKED_BYTES].split(b"-----")[2]
    return len(set(body)) > 8


def is_base64_private_key(value: bytes) -> bool:
    """Returns True if a value is the base64 encoding of a PEM private key."""
    return b"PRIVATE KEY" in decode_base64(value[:64])


def is_base64_login(value: bytes) -> bool:
    """Returns True if a value is `user:password` in base64, with a plausible password."""
    login = decode_base64(value[:_MAX_CHECKED_BYTES])
    return login.isascii() and is_password(login.partition(b":")[2])


def is_jwt(value: bytes) -> bool:
    """Returns True if a token starts with a JSON Web Token's header and is no placeholder."""
    header = try_parse(decode_base64(value.partition(b".")[0]))
    return "alg" in as_dict(header) and is_token(value)


def is_discord_token(value: bytes) -> bool:
    """Returns True if a token starts with a bot's number in base64 and is no placeholder."""
    bot_id = decode_base64(value.partition(b".")[0])
    return bot_id.isdigit() and is_token(value)


def is_recovery_phrase(value: bytes) -> bool:
    """Returns True if a list of words may be a wallet's real recovery phrase.

    The phrases that are published for tests repeat one word, and prose has `the` or `and`.
    """
    words = value.split()
    distinct_words = set(words)
    is_prose = b"the" in distinct_words or b"and" in distinct_words
    return len(words) % 3 == 0 and len(distinct_words) > 9 and not is_prose


def is_passphrase(value: bytes) -> bool:
    """Returns True if hyphenated words seem drawn at random: none is a word such as `password`."""
    return is_token(value) and _PLACEHOLDER_WORDS.isdisjoint(value.split(b"-"))


def is_password(value: bytes) -> bool:
    """Returns True unless a value is very short, a reference to a variable, or a placeholder.

    This check is for a position in which nothing but a password can stand.
    """
    value = value[:_MAX_CHECKED_BYTES]
    if len(value) < 4 or is_reference(value) or not is_token(value):
        return False
    return not all(word.lower() in _PLACEHOLDER_WORDS for word in _WORD_BREAK.split(value) if word)


def is_setting(value: bytes) -> bool:
    """Returns True if a value is a plausible password, and is not a name, a path or code.

    This check is for the value of a variable with a secret's name, which may be any of those.
    """
    value = value[:_MAX_CHECKED_BYTES]
    if len(value) < 6 or not is_password(value) or _NAME_OR_PATH.match(value):
        return False
    return not _MEMBER_ACCESS.match(value) or _looks_random(value)


def is_literal(value: bytes) -> bool:
    """Returns True if a value is a plausible secret of 8 or more mixed characters, with no space.

    This check is for prose and source code, where most of what follows `password:` is no password.
    """
    return (
        len(value) >= 8
        and b" " not in value
        and _mixes_character_classes(value)
        and is_setting(value)
    )


def is_opaque_literal(value: bytes) -> bool:
    """Returns True if a value is a plausible secret of 16 or more bytes, and no hash or UUID.

    This check is for a name as vague as `token`, which is given to ids and digests too.
    """
    return len(value) >= 16 and is_literal(value) and not _HASH_OR_UUID.match(value)


def is_long_literal(value: bytes) -> bool:
    """Returns True if a value is a plausible secret that looks random, or like a hash or a UUID.

    This check is for a name that is given both to keys, some of them hexadecimal, and to labels.
    """
    return is_literal(value) and (_looks_random(value) or _HASH_OR_UUID.match(value) is not None)


def is_unguessable(value: bytes) -> bool:
    """Returns True if a value is so long and random that no person chose it."""
    if _HASH_OR_UUID.fullmatch(value):
        return len(set(value)) > 8
    return _LONG_TOKEN.fullmatch(value) is not None and _looks_random(value, 3.5)


def is_harmless_in_context(before: bytes, value: bytes) -> bool:
    """Returns True if a value, or the text before it, shows that the value is no secret.

    This check is for a value that was matched by its position. Such a value is harmless if it is
    public or hashed, follows a name such as `page_token`, or is unquoted code.
    """
    value = value[:_MAX_CHECKED_BYTES]
    if _PUBLIC_VALUE.match(value) or _HARMLESS_NAME.search(before):
        return True
    is_quoted = before.endswith((b'"', b"'"))
    return not is_quoted and _is_code(before, value)


def is_in_base64(before: bytes, value: bytes) -> bool:
    """Returns True if a match is only a part of a longer run of base64.

    An encoded image holds every short token prefix somewhere.
    """
    is_joined = before.endswith((b"+", b"/")) and value[:12].isalnum()
    return is_joined and _BASE64_RUN.fullmatch(before) is not None


def _is_code(before: bytes, value: bytes) -> bool:
    """Returns True if an unquoted value reads as source code, such as a call or a type's name."""
    if expression := _EXPRESSION.match(value):
        if name_before_bracket := expression[1]:
            name = _TECHNICAL_NUMBER.sub(b"_", name_before_bracket).rstrip(b"0123456789")
            return _is_made_of_words(name)
        # In a command, a URL or an .env file, only a parameter of a query is no password.
        return before.endswith(b" ") or not is_password(value.lstrip(b"@&"))
    without_numbers = _TECHNICAL_NUMBER.sub(b"_", value)
    return without_numbers != value and _is_made_of_words(without_numbers)


def _is_made_of_words(value: bytes) -> bool:
    """Returns True if a value reads as words, as a name in camel case or snake case does."""
    return _WORDS.fullmatch(value[:_MAX_CHECKED_BYTES]) is not None and not _looks_random(
        value, 3.5
    )


def _looks_random(value: bytes, max_run_length: float = 4.5) -> bool:
    """Returns True if a long value switches often between lower case, upper case and digits.

    Names switch once a word, and random text at every second or third character.
    """
    value = value[:_MAX_CHECKED_BYTES]
    return len(value) >= 16 and len(_CHARACTER_CLASS_CHANGE.findall(value)) * max_run_length >= len(
        value
    )


def _has_random_run(value: bytes) -> bool:
    """Returns True if a value's longest run of letters and digits is long, varied and not words."""
    run = max(_LONG_RUN.findall(value[:_MAX_CHECKED_BYTES]), key=len, default=b"")
    return len(set(run)) > 8 and not _is_made_of_words(run)


def _mixes_character_classes(value: bytes) -> bool:
    """Returns True if a value has letters with digits or symbols, or is long and has both cases."""
    capitals = len(value) - len(value.translate(None, _CAPITALS))
    is_long_enough = len(value) >= 32 or (len(value) >= 12 and capitals * 3 > len(value))
    has_both_cases = is_long_enough and not value.islower() and not value.isupper()
    return bool(_LETTER.search(value) and (_DIGIT_OR_SYMBOL.search(value) or has_both_cases))


CHECKS: dict[str, Callable[[bytes], bool]] = {
    "token": is_token,
    "random": is_random_token,
    "opaque": is_opaque_token,
    "key-block": is_key_block,
    "encoded-key": is_base64_private_key,
    "encoded-login": is_base64_login,
    "jwt": is_jwt,
    "discord-token": is_discord_token,
    "phrase": is_recovery_phrase,
    "passphrase": is_passphrase,
    "password": is_password,
    "setting": is_setting,
    "literal": is_literal,
    "opaque-literal": is_opaque_literal,
    "long-literal": is_long_literal,
}
"""The check functions, under the names by which a rule's `check` in rules.toml selects them."""
