import html.parser
import shutil
import subprocess

import pytest

from torchport.report.findings import summary_lines
from torchport.report.html import render
from torchport.verification.watching import coverage

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
FINDING = {
    **dict.fromkeys(("op", "file", "source", "module", "message", "trigger", "reproducer"), MARKUP),
    "line": 12,
    "expected": [1.0, "nan"],
    "actual": [2.0, 0.0],
    "known_bug": dict.fromkeys(("id", "summary", "link"), MARKUP),
}
SUBSTITUTION = {**dict.fromkeys(("what", "replacement", "file"), MARKUP), "grade": "same", "count": 2, "line": 3}


def report(ratios=(0.0, 0.01, 40.0)):
    covered = coverage.Coverage()
    for ratio in ratios:
        covered.add_check(MARKUP, ratio, in_part=False)
    covered.add_unchecked("aten::mystery", MARKUP)
    verification = [covered.as_json(None, 0.0, None)]
    return {"device": "mps", "substitutions": [SUBSTITUTION], "findings": [FINDING], "verification": verification}


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def assert_is_whole_and_inert(page):
    assert not [tag for tag, attributes in page.tags if tag in ("img", "script") or {"src", "href"} & set(attributes)]
    assert "torchport report" in page.texts and "run" not in page.texts
    assert page.texts.count(MARKUP) >= 8 and f" at {MARKUP}:12" in page.texts
    circles = [attributes for tag, attributes in page.tags if tag == "circle"]
    (limit,) = (float(attributes["y1"]) for _, attributes in page.tags if attributes.get("class") == "limit")
    assert [(each["class"], float(each["cy"]) < limit) for each in circles] == [("right", False)] * 2 + [
        ("wrong", True)
    ]
    assert sorted(circles, key=lambda each: float(each["cx"])) == circles


def test_text_stays_text():
    assert_is_whole_and_inert(Page(render(report())))


def test_the_page_in_chromium(tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("Chromium is not on PATH")
    (path := tmp_path / "report.html").write_text(render(report()), encoding="utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    shown = subprocess.run([browser, *flags, path.as_uri()], capture_output=True, text=True, timeout=300, check=True)
    assert_is_whole_and_inert(Page(shown.stdout))


def test_a_report_without_verification():
    bare = {"version": 1, "device": "cpu", "substitutions": [], "findings": []}
    assert summary_lines(bare) == [] and "Substitutions: 0" in render(bare) and "<svg" not in render(bare)
    assert summary_lines({**bare, "findings": [{"op": "aten::x", "file": "a\x1b.py", "line": 1}]})[1] == (
        "  aten::x at a\\x1b.py:1"
    )


def test_the_summary_adds_up_processes():
    one = report()["verification"][0]
    one["finished"] = True
    lines = summary_lines({"findings": [], "verification": [one, one, {"blind_spots": ["threads"]}]})
    assert (
        lines[0] == "no wrong result in what was checked: checked 6 of the 8 op calls watched; watched 100% of the time"
    )
    assert lines[1:] == [f"  not checked: 2x aten::mystery: {MARKUP}", "  not checked: threads"]


@pytest.mark.parametrize(
    ("changes", "opening"),
    [
        ({}, "no wrong result: checked 5 of the 5"),
        ({"share_watched": 0.999}, "no wrong result in what was checked"),
        ({"checked_in_part": 1}, "no wrong result in what was checked"),
        ({"checked": 4, "repeats": 1}, "no wrong result in what was checked"),
        ({"finished": False}, "no wrong result in what was checked"),
        ({"checked": 0}, "nothing was verified"),
    ],
)
def test_the_verdict_is_no_cleaner_than_the_evidence(changes, opening):
    process = {"calls": 5, "checked": 5, "seconds": 1.0, **changes}  # as in reports that have no "finished"
    verdict = summary_lines({"findings": [], "verification": [process]})[0]
    assert verdict.startswith(opening) and ("share_watched" not in changes or "99%" in verdict)


def test_a_long_run_keeps_a_bounded_plot_with_its_worst_check():
    (covered,) = report([5.0 if number == 12_345 else 0.1 for number in range(50_000)])["verification"]
    assert len(covered["points"]) <= coverage.MAX_POINTS and [12_345, MARKUP, 5.0] in covered["points"]
