import json
import random

import pytest

from cursorkit.text import jsontext, splicing
from cursorkit.text.jsontext import BadJsonError

SCALARS = [
    *(b"1.50", b"1E3", b"-0", b"1e999", b"0.1e-7", b"123456789012345678901234567890"),
    *(b"0", b"1", b"true", b"false", b"null", b'""', b'"a"', b'"\\u0061"', b'"\\/\\\\"'),
    *(b'"\\ud83d"', b'"\\uD83D\\uDE00"', b'"\xff\xfe"', '"é😀"'.encode(), b'"}],:\\""'),
]
NAMES = [b'"a"', b'"\\u0061"', b'"b"', b'"c"', b'"\\ud83d"', b'"\xff"', b'""', b'"x/y"']
MARK = b'"\\u0000mark"'


def space(rng):
    return rng.choice([b"", b"", b" ", b"\n  ", b"\r\n\t"])


def join(rng, children, brackets):
    padded = (space(rng) + child + space(rng) for child in children)
    return brackets[:1] + b",".join(padded) + brackets[1:]


def children_of(rng, brackets, depth, least=0):
    return [
        (rng.choice(NAMES) + space(rng) + b":" + space(rng) if brackets == b"{}" else b"")
        + document(rng, depth - 1)
        for _ in range(rng.randint(least, 4))
    ]


def document(rng, depth):
    if depth <= 0 or rng.random() < 0.4:
        return rng.choice(SCALARS)
    brackets = rng.choice([b"{}", b"[]"])
    return join(rng, children_of(rng, brackets, depth), brackets)


def around(rng, inner):
    """A document with `inner` at some depth, and the path to it."""
    path = []
    for _ in range(rng.randint(1, 3)):
        brackets = rng.choice([b"{}", b"[]"])
        children = children_of(rng, brackets, 2)
        place = rng.randint(0, len(children))
        children.insert(place, b'"way":' + inner if brackets == b"{}" else inner)
        path.insert(0, "way" if brackets == b"{}" else place)
        inner = join(rng, children, brackets)
    return rng.choice([b"", b"\xef\xbb\xbf"]) + space(rng) + inner + space(rng), path


def changed(value, path, change):
    """A copy along `path` that shares everything else, as callers make them."""
    if not path:
        return change(value)
    copy = value.copy()
    copy[path[0]] = changed(value[path[0]], path[1:], change)
    return copy


def spliced(data, path, change):
    old = jsontext.parse_faithfully(data)
    new = changed(old, path, change)
    result = splicing.splice_bytes(data, old, new)
    assert json.loads(result.decode("utf-8-sig", "surrogateescape")) == new
    return result


def cases(inner=lambda rng: MARK):
    for seed in range(300):
        rng = random.Random(seed)
        yield around(rng, inner(rng))


def test_replacing_a_value_changes_no_other_byte():
    for data, path in cases():
        result = spliced(data, path, lambda _: "é\ud83d")
        assert result == data.replace(MARK, '"é\\ud83d"'.encode())


def test_renaming_a_member_changes_no_other_byte():
    def inner(rng):
        return join(rng, [*children_of(rng, b"{}", 2), MARK + b" : 1.0"], b"{}")

    def rename(value):
        return {"new" if name == "\0mark" else name: item for name, item in value.items()}

    for data, path in cases(inner):
        assert spliced(data, path, rename) == data.replace(MARK, b'"new"')


@pytest.mark.parametrize("brackets", [b"{}", b"[]"])
def test_adding_a_child_only_inserts_bytes(brackets):
    def inner(rng):
        return join(rng, children_of(rng, brackets, 2, least=1), brackets)

    def add(value):
        return {**value, "\0mark": 7} if isinstance(value, dict) else [*value, "\0mark"]

    for data, path in cases(inner):
        before, _, after = spliced(data, path, add).partition(MARK)
        separator_gone = before.rstrip()[:-1].rstrip()
        assert separator_gone + after.removeprefix(b":7") == data


@pytest.mark.parametrize("brackets", [b"{}", b"[]"])
def test_removing_a_child_only_removes_bytes(brackets):
    doomed = b"," + MARK + (b":7" if brackets == b"{}" else b"")

    def inner(rng):
        first, *rest = children_of(rng, brackets, 2, least=1)
        rest = b"".join(b"," + space(rng) + child for child in rest)
        return brackets[:1] + space(rng) + first + doomed + rest + space(rng) + brackets[1:]

    def remove(value):
        if isinstance(value, dict):
            return {name: item for name, item in value.items() if name != "\0mark"}
        return [item for item in value if item != "\0mark"]

    for data, path in cases(inner):
        assert spliced(data, path, remove) == data.replace(doomed, b"")


def test_any_value_can_become_any_other():
    for seed in range(500):
        rng = random.Random(seed)
        data, other = (jsontext.to_text(document(rng, 3)) for _ in range(2))
        old, new = map(jsontext.parse_faithfully, (data, other))
        result = json.loads(splicing.splice(data, old, new))
        assert json.dumps(result, sort_keys=True) == json.dumps(new, sort_keys=True)
        assert splicing.splice(data, old, jsontext.parse(data)) == data


@pytest.mark.parametrize(
    ("text", "new", "expected"),
    [
        ('{"a": [0, 1]}', {"a": [False, True]}, '{"a": [false, true]}'),
        ('{"a":1,"b":2,"a":3}', {"b": 2}, '{"b":2}'),
        ('{"a":1,"b":2,"a":3}', {"c": 3, "b": 2}, '{"c":1,"b":2,"c":3}'),
        ('[{"a": "\\/", "b": 1}]', [{"a": "/", "b": 2}, 3], '[{"a": "\\/", "b": 2},3]'),
        ("[ 1 ]", [], "[  ]"),
    ],
)
def test_awkward_changes(text, new, expected):
    assert splicing.splice(text, jsontext.parse_faithfully(text), new) == expected


def test_values_are_spelled_as_cursor_does():
    text = '{"b":[1.50,1E3,null,true,{}],"é":"\\ud83d\\n😀","":[]}'
    assert jsontext.dumps(jsontext.parse_faithfully(text)) == text


def test_any_depth_can_be_spelled():
    value = []
    for _ in range(5000):
        value = [value]
    assert jsontext.dumps(value) == "[" * 5001 + "]" * 5001


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "zero length"),
        (b'{"token":"SECRET', "not valid JSON"),
        (b"\x00\xff", "not valid JSON"),
        (b"[" * 200_000, "nested"),
        (b"9" * 5000, "too long"),
    ],
    ids=range(5),
)
def test_bad_json_is_named_and_never_quoted(data, cause):
    for parse in (jsontext.parse, lambda data: jsontext.parse_members(data, ("token",))):
        with pytest.raises(BadJsonError, match=cause) as caught:
            parse(data)
        assert "SECRET" not in str(caught.value)


def test_a_workspace_file_may_have_comments_and_trailing_commas():
    text = '{// note\r\n"folders": [{"path": "a//b,]"} /* c */,],}'
    assert jsontext.parse_with_comments(text) == {"folders": [{"path": "a//b,]"}]}
