"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
    if not code.startswith("# fragment")
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_python_example(cli, tmp_path, name):
    (tmp_path / "example.py").write_text(EXAMPLES[name])
    done = cli("sim", "python", "example.py")
    assert done.returncode == 0, done.stderr


def test_readme_first_screen(cli):
    readme, script = (ROOT / "README.md").read_text(), ROOT / "examples/train_cuda.py"
    failed, ran = cli("sim", "python", script), cli("run", "--device", "sim", script)
    assert failed.returncode == 1 and failed.stderr.splitlines()[-1] in readme
    accuracy, place = re.fullmatch(r"accuracy (\S+) on (\S+)\n", ran.stdout).groups()
    assert float(accuracy) > 0.95 and place == "cuda:0"
    assert all(line.replace(f"{ROOT}/", "") in readme for line in ran.stderr.splitlines()), ran.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
