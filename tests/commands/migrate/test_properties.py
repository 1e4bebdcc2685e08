"""What must hold for any names, any era and any mix of stored values."""

import json
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cursorkit.change.plan.rows import apply_delta, make_delta
from cursorkit.change.three_way import merge_value
from cursorkit.format.links import Relinker
from cursorkit.paths.location import Location, Platform
from cursorkit.paths.mapping import PathMap
from cursorkit.sample.builder import Era, SampleHome, put
from tests.commands.migrate.scenes import linked_file
from tests.conftest import Command
from tests.support import contents, listed, rows

names = st.text("ab-_. %#?é项\"'\\2", min_size=1, max_size=5).filter(lambda name: name.strip("."))
suffixes = st.sampled_from(["-v2", " copy", "2", ".old", "%2F"])
values = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 5) | st.text('a"\\/é', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xyz"), inner),
    max_leaves=8,
)


def linking(path, extra):
    file = f"{path}/main.py"
    link = {"path": file, "external": "file://" + quote(file, safe="/"), "scheme": "file"}
    return {"extra": extra, "context": {"fileSelections": [{"uri": link}]}, "text": "see"}


@settings(max_examples=15)
@given(
    era=st.sampled_from(Era),
    old=names,
    new=names,
    suffix=suffixes,
    is_inward=st.booleans(),
    extra=values,
    as_blob=st.booleans(),
    junk=st.none() | st.binary(max_size=6) | st.text("{[a", max_size=3),
)
def test_a_migration_is_exact_repeatable_and_reversible(
    tmp_path, era, old, new, suffix, is_inward, extra, as_blob, junk
):
    old = f"/home/nobody/{old}"
    new = f"{old}/{new}" if is_inward else f"/home/nobody/work/{new}"
    sample = SampleHome(Path(tempfile.mkdtemp(dir=tmp_path)), era, Platform.LINUX)
    source, sibling, target = (sample.open(path) for path in (old, old + suffix, new))
    ours, theirs, there = (sample.chat(each) for each in (source, sibling, target))

    def stored(path):
        text = json.dumps(linking(path, extra), ensure_ascii=False)
        return text.encode() if as_blob else text

    moving = {f"bubbleId:{ours}:x": stored(old)}
    fixed = {f"bubbleId:{ours}:s": stored(old + suffix), f"bubbleId:{ours}:j": junk}
    fixed |= {f"bubbleId:{theirs}:x": stored(old), "agentKv:blob:0": stored(old)}
    put(sample.database, "cursorDiskKV", moving | fixed)
    put(sample.database, "cursorDiskKV", {f"bubbleId:{there}:x": stored(new)})
    run, options = Command(), ["--data", sample.home, "--yes"]
    start, before = contents(sample.home), rows(sample.database)

    plan = run.json("migrate", old, new, "--verbose", *options)
    after = rows(sample.database)
    planned = {(row["table"], key) for row in plan["rows"] for key in (row["key"], row["new_key"])}
    changed = {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}
    assert changed <= planned
    assert not [key for _, key in changed if key in fixed or theirs in key or there in key]
    assert listed(sample.data, target.id) == {ours, there}
    assert listed(sample.data, sibling.id) == {theirs}
    assert linked_file(sample.data, target.id, ours)["path"] == f"{new}/main.py"
    if era is not Era.CHAT_TABS:
        assert after["cursorDiskKV", f"bubbleId:{ours}:x"] == (stored(new),)

    migrated = contents(sample.home)
    assert not run.json("migrate", old, new, *options)["applied"]
    assert contents(sample.home) == migrated
    run("undo", *options)
    assert contents(sample.home) == start


@given(old=names, new=names, suffix=suffixes, extra=values, ascii_only=st.booleans())
def test_relinking_changes_the_link_and_its_delta_reverses(old, new, suffix, extra, ascii_only):
    old, new = f"/p/{old}", f"/q/{new}"
    relinker = Relinker(PathMap([(Location(old), Location(new))], Platform.LINUX), {})
    data, sibling = (
        json.dumps(linking(path, extra), ensure_ascii=ascii_only).encode()
        for path in (old, old + suffix)
    )
    assert relinker.data(sibling) == sibling
    changed = relinker.data(data)
    assert json.loads(changed) == linking(new, extra)
    if (delta := make_delta(data, changed)) is not None:
        assert apply_delta(data, delta) == changed
        assert apply_delta(changed, [(n, b, a) for n, a, b in delta]) == data


@given(before=values, after=values, later=values)
def test_reverting_takes_out_our_change_and_keeps_a_later_one(before, after, later):
    reverted = merge_value({"ours": after}, {"ours": before}, {"ours": after, "later": later})
    assert reverted == {"ours": before, "later": later}


@pytest.mark.parametrize("ending", [b"x" * 9000, b'a"b' * 5000, b"x" * 4095 + b'"', b""])
@pytest.mark.parametrize("tail", [b"", b"y" * 5000])
def test_a_delta_names_whole_pieces_however_long_the_common_ending(ending, tail):
    before, after = (b'{"path":"%b%b"%b' % (name, tail, ending) for name in (b"/old", b"/newer"))
    delta = make_delta(before, after)
    assert delta == [(3, b"/old" + tail, b"/newer" + tail)]
    assert apply_delta(before, delta) == after
