import json

import pytest

from cursorkit.sample import builder as rows
from cursorkit.sample.builder import put
from tests.commands.report.browser import chromium, find_programs

Keys = pytest.importorskip("selenium.webdriver", reason="needs selenium").Keys
pytestmark = pytest.mark.skipif(not find_programs(), reason="needs Chromium and chromedriver")

HOSTILE = '</td><img src=missing.png onerror="window.ran=1"><script>window.ran=1</script>{{7*7}}'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def open_report(browser, run, tmp_path):
    def open_it(*options):
        file = tmp_path / "report.html"
        run("report", file, *options)
        browser.get("about:blank")
        for log in ("browser", "performance"):
            browser.get_log(log)
        browser.get(file.as_uri())
        return file.as_uri()

    return open_it


def find(browser, selector):
    return browser.find_element("css selector", selector)


def shown_titles(browser):
    return browser.execute_script(
        "return [...document.querySelectorAll('#chats tbody tr')]"
        ".filter((row) => row.offsetParent).map((row) => row.cells[0].textContent)"
    )


def test_hostile_text_stays_text_and_the_page_asks_for_nothing(sample, browser, open_report):
    messages = [rows.user(HOSTILE), rows.tool("shell", {"command": HOSTILE})]
    sample.chat(sample.open('/srv/"><b id=bold>'), HOSTILE, messages)
    put(sample.database, "cursorDiskKV", {'"><b id=bold>': "x" * 9000})

    address = open_report("--audit", "--prompts")

    assert shown_titles(browser) == [HOSTILE]
    assert find(browser, "#commands td.code").text == HOSTILE
    assert browser.execute_script("return window.ran") is None
    assert browser.find_elements("css selector", "img, #bold") == []
    assert find(browser, ".totals").value_of_css_property("display") == "grid"
    assert browser.get_log("browser") == []
    events = [json.loads(each["message"])["message"] for each in browser.get_log("performance")]
    requests = [each for each in events if each["method"] == "Network.requestWillBeSent"]
    assert {each["params"]["request"]["url"] for each in requests} - {"data:,"} == {address}


def test_the_keyboard_filters_and_sorts(sample, browser, open_report):
    workspace = sample.project("app")
    for title, length in (("Fix Größe", 2), ("Add a cache", 10), ("Fix the cache", 9)):
        sample.chat(workspace, title, [rows.user("x" * 60)] * length)
    open_report()

    def press(*keys):
        browser.switch_to.active_element.send_keys(*keys)

    find(browser, "#chats input").send_keys("FIX")
    assert shown_titles(browser) == ["Fix the cache", "Fix Größe"]
    press(" grö")
    assert shown_titles(browser) == ["Fix Größe"]
    assert find(browser, "#chats output").text.startswith("1 of 3 rows")
    press(Keys.BACKSPACE * 7, Keys.TAB, Keys.ENTER)
    assert shown_titles(browser) == ["Add a cache", "Fix Größe", "Fix the cache"]
    press(Keys.TAB * 4, Keys.SPACE)
    assert find(browser, "#chats th[aria-sort=descending]").text == "Size"
    assert shown_titles(browser) == ["Add a cache", "Fix the cache", "Fix Größe"]
    assert browser.get_log("browser") == []


def test_of_10000_chats_few_are_laid_out_and_all_are_found_and_printed(
    sample, browser, open_report
):
    records = {
        f"composerData:c{n}": {"_v": 3, "name": f"Chat {n:05}", "conversation": [rows.user("Hi")]}
        for n in range(10_000)
    }
    put(sample.database, "cursorDiskKV", records)
    open_report()

    assert len(shown_titles(browser)) == 25
    find(browser, "#chats .more").send_keys(Keys.ENTER)
    assert len(shown_titles(browser)) == 225
    find(browser, "#chats input").send_keys("099")
    assert len(shown_titles(browser)) == 25
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    try:
        wanted = {f"Chat {n:05}" for n in range(10_000) if "099" in f"{n:05}"}
        assert set(shown_titles(browser)) == wanted
    finally:
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
