from cursorkit.cli import search
from cursorkit.output import tables

TABLE = tables.Table(
    ["Chat", "Updated (UTC)", "Messages", "Title"],
    [["ad9f62d0", "2026-06-01 18:33", 22, "A title that is much longer than a narrow terminal"]],
    ["Title"],
)


def test_a_table_is_cut_to_fit(monkeypatch):
    monkeypatch.setattr(tables, "terminal_width", lambda: 60)
    assert TABLE.render().endswith("\nad9f62d0  2026-06-01 18:33          22  A title that is m...")


def test_a_table_that_cannot_fit_becomes_records(monkeypatch):
    monkeypatch.setattr(tables, "terminal_width", lambda: 45)
    assert TABLE.render().splitlines() == [
        "Chat           ad9f62d0",
        "Updated (UTC)  2026-06-01 18:33",
        "Messages       22",
        "Title          A title that is much longer",
        "               than a narrow terminal",
    ]


def test_a_search_hit_stays_on_one_line(sample, run, monkeypatch):
    sample.chat(sample.project("app"), "a" * 60 + " needle " + "z" * 60)
    monkeypatch.setattr(search, "terminal_width", lambda: 50)
    hits = [line for line in run("search", "needle").stdout.splitlines() if "«needle»" in line]
    assert hits[0] == "       title      ...aaaaaaaa «needle» zzzzzzzz..."
    assert max(map(len, hits)) == 50


def test_a_wide_letter_counts_as_two_columns(monkeypatch):
    monkeypatch.setattr(tables, "terminal_width", lambda: 22)
    table = tables.Table(["Title", "Id"], [["日本語のタイトルです", "a"], ["日本", "b"]], ["Title"])
    assert table.render().splitlines()[2:] == ["日本語のタイ ...  a", "日本" + " " * 14 + "b"]


def test_a_narrow_timeline_gives_each_text_its_own_line(sample, run, monkeypatch):
    sample.chat(sample.project("app"), "Add a checkout page")
    monkeypatch.setattr(tables, "terminal_width", lambda: 50)
    *lines, _ = run("timeline").stdout.splitlines()
    assert "What        Add a checkout page" in lines
    assert max(map(len, lines)) <= 50
