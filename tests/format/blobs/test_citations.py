import base64
import hashlib

from hypothesis import given
from hypothesis import strategies as st

from cursorkit.format.blobs.citations import cited_by, matches_its_hash
from cursorkit.sqlite.rows import Row

ENCODINGS = [
    lambda data: data,
    lambda data: data.hex().encode(),
    lambda data: b'{"any":"~%s"}' % base64.b64encode(data),
    lambda data: b'["%s"]' % base64.urlsafe_b64encode(data).rstrip(b"="),
]
noise = st.binary(max_size=80) | st.text(" ab\né", max_size=80).map(str.encode)


@given(noise, noise, st.binary(max_size=4), st.lists(st.sampled_from(ENCODINGS), max_size=2))
def test_a_hash_after_its_length_is_found_whatever_surrounds_it(before, after, seed, encodings):
    digest = hashlib.sha256(seed).digest()
    data = before + b"\x0a\x20" + digest + after
    for encode in encodings:
        data = encode(data)
    assert digest in cited_by(Row("any", "blob", len(data), data))


@given(noise, noise, st.binary(max_size=4))
def test_a_hash_in_hex_is_found_whatever_surrounds_it(before, after, seed):
    digest = hashlib.sha256(seed).digest()
    data = before[:30] + digest.hex().encode() + after[:30]
    assert digest in cited_by(Row("any", "blob", len(data), data))


def test_the_empty_blob_is_stored_as_a_zero():
    key = "agentKv:blob:" + hashlib.sha256().hexdigest()
    assert [matches_its_hash(Row(key, "blob", 1, each)) for each in (b"\0", b"x")] == [True, False]
