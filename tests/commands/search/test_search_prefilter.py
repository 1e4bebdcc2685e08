"""The raw-byte filter against a naive search, which knows the text before it was encoded."""

import re
import sys
import unicodedata
from random import Random

from hypothesis import example, given, settings
from hypothesis import strategies as st

from cursorkit.commands.search.patterns import FOLDS_TO_ASCII, Literal, Prefilter, Regex

ALPHABET = (
    'aeiIksSfu04 ;"\\/\n\t\x1b' + "éÉßẞſ\u212aİıﬁσςΣжЖ中한\u1112\u1161ᾳ\u0345\u0301\u0323😀𐐀𐐨\u037e"
)
texts = st.text(ALPHABET, min_size=1, max_size=10)
SHORT = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


def naive_fold(text):
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


def encode(text, depth, random):
    """JSON inside JSON, with any character written in any way that JSON allows."""
    chance = random.choice([0, 0, 0.05, 0.3])
    ascii_only = random.random() < 0.2

    def spell(character):
        must = (character < " " and character not in SHORT) or (ascii_only and character > "~")
        if must or random.random() < chance:
            digits = character.encode("utf-16-be").hex(" ", 2).split()
            return "".join("\\u" + random.choice([each, each.upper()]) for each in digits)
        return random.choice(["/", "\\/"]) if character == "/" else SHORT.get(character, character)

    for _ in range(depth):
        text = '["' + "".join(map(spell, text)) + '"]'
    return text.encode()


def variants(text):
    forms = (text, text.upper(), text.lower(), text.casefold())
    return [unicodedata.normalize(way, form) for form in forms for way in ("NFC", "NFD")]


@settings(max_examples=200)
@given(texts, texts, texts)
@example("0", "ᾳ", "a\u0301")
def test_no_literal_match_is_lost(before, middle, after):
    random = Random(before + middle + after)
    text = before + middle + after
    for needle in [*variants(middle), *(naive_fold(text)[n : n + 2] for n in range(3))]:
        is_match = naive_fold(needle) in naive_fold(text)
        if needle:
            assert (Literal(needle).find(text) is not None) == is_match
        if needle and is_match:
            for depth in (1, 2, 3):
                assert Prefilter([needle]).passes(encode(text, depth, random))


SHAPES = [
    "{}",
    "{}.*{}",
    "(?:{}|{})",
    "(?:{})?{}",
    "({})+{}",
    "(?!{}){}",
    "{}|{}|.",
    "(?:{}){{0,2}}",
]


@settings(max_examples=200)
@given(texts, texts)
def test_no_regex_match_is_lost(first, second):
    random = Random(first + second)
    for shape in SHAPES:
        pattern = shape.format(re.escape(first), re.escape(second))
        prefilter = Prefilter(Regex(pattern).required)
        for text in (first.upper(), second.lower(), (first + second).swapcase(), second, "z"):
            if re.search(pattern, text, re.IGNORECASE):
                assert prefilter.passes(encode(text, 2, random))


def test_every_character_that_folds_to_ascii_is_known():
    wide = filter(str.isprintable, map(chr, range(128, sys.maxunicode + 1)))
    found = {each for each in wide if min(naive_fold(each)) < "\x80"}
    assert found | {"ı"} == set(FOLDS_TO_ASCII)


def test_every_pair_that_a_regex_takes_for_one_letter_passes():
    cased = "".join(c for c in map(chr, range(0x1F000)) if c.lower() != c or c.upper() != c)
    for letter in cased:
        prefilter = Prefilter(Regex(letter).required)
        for other in re.findall(letter, cased, re.IGNORECASE):
            assert prefilter.passes(other.encode()), (letter, other)


def test_values_without_the_text_are_ruled_out():
    raw = '{"text":"hay \\"é\\" — \\u001b[0m größe İ \\u00e9 привет C:\\\\users"}'.encode()
    for pattern in (
        Literal("needle"),
        Literal("sessions"),
        Literal("пока"),
        Literal("ñ"),
        Regex(r"(foo|bar)\d+"),
    ):
        assert not Prefilter(pattern.required).passes(raw)
