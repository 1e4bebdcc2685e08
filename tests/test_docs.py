import re

from tests.support import ROOT
from tools.generated_docs import generated_files

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("*/README.md")]


def test_the_command_reference_and_the_schemas_are_current():
    def words(text):  # click's versions wrap and bracket usage lines a little differently
        return re.findall(r"[\w-]+", text)

    stale = [
        path.name
        for path, text in generated_files().items()
        if not path.exists() or words(path.read_text(encoding="utf-8")) != words(text)
    ]
    assert stale == [], "run `make docs`"


def test_every_link_leads_somewhere_and_every_page_is_linked():
    targets = {
        (page.parent / link).resolve()
        for page in PAGES
        for link in re.findall(
            r"\]\((?!https?:|#)([\w./-]+)[^)]*\)", page.read_text(encoding="utf-8")
        )
    }
    assert [target for target in targets if not target.exists()] == []
    assert {page.resolve() for page in ROOT.glob("docs/**/*.md")} <= targets


def test_every_link_to_a_heading_finds_it():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text("utf-8")):
            text = (page.parent / file if file else page).read_text(encoding="utf-8")
            headings = (re.sub(r"[^\w -]", "", each) for each in re.findall(r"(?m)^#+ (.*)", text))
            assert anchor in {each.lower().replace(" ", "-") for each in headings}, page


def test_the_manual_stays_short():
    pages = [page for page in ROOT.glob("docs/*.md") if page.name != "commands.md"]
    assert len(pages) <= 13
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in pages) <= 11_000
