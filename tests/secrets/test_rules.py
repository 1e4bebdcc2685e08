import hashlib
import json
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cursorkit.secrets.masking import Masker
from cursorkit.secrets.scan import sift_rows
from tests.secrets.examples import EXAMPLES, hits, hits_in_row
from tests.secrets.made_up import HEX, github_token, noise, private_key

# A kind, a text, the secret that goes into it, and something harmless to put there instead.
each_example = pytest.mark.parametrize(
    ("kind", "text", "secret", "harmless"), EXAMPLES, ids=[each[0] for each in EXAMPLES]
)


@each_example
def test_a_rule_finds_and_masks_its_secret_and_passes_over_the_harmless(
    kind, text, secret, harmless
):
    assert hits(text.format(secret)) == [(kind, secret)]
    assert Masker()(text.format(secret)) == text.format("[hidden]")
    assert hits(text.format(harmless)) == []


@settings(max_examples=150)
@given(
    example=st.sampled_from(EXAMPLES),
    before=st.sampled_from(["", "\n", "\t", "\r\n", "é ", '" ', "\x1b[32m ", "\ud83d ", "\\ "]),
    layers=st.lists(st.sampled_from(["ascii", "raw", "slashes", "letters"]), max_size=3),
)
def test_no_json_escaping_hides_a_secret_from_the_filter(example, before, layers):
    kind, text, secret, _ = example
    text = before + text.format(secret)
    for layer in layers:
        quoted = json.dumps(text, ensure_ascii=layer != "raw")
        if layer == "slashes":
            quoted = quoted.replace("/", "\\/")
        elif layer == "letters":
            quoted = quoted.replace("s", "\\u0073").replace("-", "\\u002D")
        text = f'{{"result":{quoted}}}'
    found = hits_in_row(text.encode("utf-8", "backslashreplace"))
    assert [(hit.kind, hit.value.decode()) for hit in found] == [(kind, secret)]


def test_the_filter_names_the_right_rows_of_a_batch():
    secret = github_token().encode()
    values = [b"", secret, b"plain", b"ends with " + secret, secret, b"gh", secret[2:], b""]
    rows = [(str(number), value) for number, value in enumerate(values)]
    assert [key for sifted in sift_rows(rows) for key, _ in sifted.suspects] == ["1", "3", "4"]


def test_a_length_byte_that_reads_as_a_letter_hides_no_token_in_a_protobuf():
    text = f"{github_token()} is the one".ljust(ord("A")).encode()
    assert [hit.kind for hit in hits_in_row(b"\x08\x01\x12A" + text)] == ["github-token"]


@pytest.mark.parametrize(
    "text",
    [
        f"commit {hashlib.sha1(b'a').hexdigest()}, sha256:{hashlib.sha256(b'a').hexdigest()}",
        f"CACHE_KEY={hashlib.md5(b'a').hexdigest()}\nREQUEST_ID={uuid.UUID(int=7**45)}",
        f'"integrity": "sha512-{noise(86)}=="',
        f'{{"nextPageToken": "{noise(30)}", "token": "{noise(40, 0, HEX)}"}}',
        "MAX_TOKENS=100000\nTOKEN_URL=https://a.test/token\nAPI_KEY=\nDB_PASSWORD=changeme",
        "GOOGLE_APPLICATION_CREDENTIALS=/etc/app/key.json\nJWT_SECRET=my-super-secret-key",
        "https://a.test:8080/path@v2 git@a.test:team/repo.git postgres://user:pass@localhost",
        "task-" + noise(40),
        'if line.startswith("-----BEGIN PRIVATE' + ' KEY-----"): return parse(line)',
        "password: string; secret = await vault.read(name); {password:!0,range:!0}",
    ],
)
def test_hashes_ids_placeholders_and_code_raise_no_alarm(text):
    assert hits(text) == []


def test_a_private_key_has_one_fingerprint_in_any_layout():
    lines = private_key().splitlines()
    layouts = [
        "\n".join(lines),
        "\\n".join(lines),
        "\r\n".join(f"{number:4}|{line}" for number, line in enumerate(lines)),
        "\n".join(f"+{line}" for line in lines),
        json.dumps({"modified": lines}),
    ]
    found = [hit.fingerprint for text in layouts for hit in hits_in_row(text.encode())]
    assert len(found) == len(layouts)
    assert len(set(found)) == 1


def test_a_known_value_is_masked_bare_and_cut_short():
    known = noise(30)
    mask = Masker([known.encode(), b"hunter2"])
    assert mask(f"why is hunter2 wrong? {known[:17]}...") == "why is [hidden] wrong? [hidden]..."


def test_a_doubtful_password_is_masked_without_an_alarm():
    assert hits("login --password opensesame") == []
    assert Masker()("login --password opensesame") == "login --password [hidden]"


def test_text_is_masked_before_it_is_cut():
    assert Masker().excerpt(f"push with {github_token()} and go", 21) == "push with [hidden]..."


@pytest.mark.parametrize(
    "unit", ["://a:", "eyJ", "-----BEGIN PRIVATE" + " KEY-----", "curl -u ", "password="]
)
def test_ten_megabytes_of_near_misses_end_and_hide_nothing(unit):
    """A rule that took quadratic time would not end within a day."""
    value = unit * (10_000_000 // len(unit)) + f"\n\n. {github_token()}"
    assert "github-token" in [hit.kind for hit in hits_in_row(value.encode())]
