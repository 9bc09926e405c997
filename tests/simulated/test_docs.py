"""The manual's examples run, its links lead somewhere, and the messages that it quotes exist."""

import ast
import re
from pathlib import Path

import pytest

from torchport.sim.environment import is_real_mac

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
    if not code.startswith("# fragment")
}
TESTS = {name: code for name, code in EXAMPLES.items() if re.search(r"^def test_", code, re.MULTILINE)}


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in TESTS])
def test_python_example(cli, tmp_path, name):
    (tmp_path / "example.py").write_text(EXAMPLES[name])
    done = cli("sim", "python", "example.py")
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(is_real_mac(), reason="one example replays a bug on the simulator")
def test_pytest_examples(python, tmp_path):
    for name, code in TESTS.items():
        (tmp_path / f"test_{name.replace('-', '_')}.py").write_text(code)
    done = python("-m", "pytest", "--sim-mps", "-rA")
    assert done.returncode == 0, done.stdout + done.stderr
    passed = re.findall(r"^PASSED \S+::(\S+)", done.stdout, re.MULTILINE)
    assert "test_sum[mps]" in passed and "test_sum[cpu]" in passed
    # A skipped test leaves the exit status at 0.
    assert {name.partition("[")[0] for name in passed} == set(re.findall(r"def (test_\w+)", "".join(TESTS.values())))


def test_readme_first_screen(cli):
    readme, script = (ROOT / "README.md").read_text(), ROOT / "examples/train_cuda.py"
    failed, ran = cli("sim", "python", script), cli("run", "--device", "sim", script)
    assert failed.returncode == 1 and failed.stderr.splitlines()[-1] in readme
    accuracy, place = re.fullmatch(r"accuracy (\S+) on (\S+)\n", ran.stdout).groups()
    assert float(accuracy) > 0.95 and place == "cuda:0"
    said = [line for line in ran.stderr.splitlines() if not (is_real_mac() and "this is a real Mac" in line)]
    assert said and all(line.replace(f"{ROOT}/", "") in readme for line in said), ran.stderr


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


def strings_in(file):
    """The string literals of a module, apart from docstrings. An f-string has {} for each of its fields."""
    nodes = list(ast.walk(ast.parse(file.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield node.value


def test_troubleshooting_quotes_the_source():
    sections = (ROOT / "docs/troubleshooting.md").read_text().split("\n## ")
    own = "".join(section for section in sections if "| Message |" in section)
    quotes = [text for cell in re.findall(r"^\|(.*?)\|", own, re.MULTILINE) for text in re.findall("`(.*?)`", cell)]
    source = "\n".join(text for file in (ROOT / "src").rglob("*.py") for text in strings_in(file))
    assert len(quotes) > 20
    assert [text for text in quotes if not re.search(".*".join(map(re.escape, text.split("..."))), source)] == []


def test_architecture_lists_every_folder():
    source = ROOT / "src/torchport"
    packages = [file for pattern in ("*", "redirect/*", "ops/*") for file in source.glob(f"{pattern}/__init__.py")]
    listed = re.findall(r"^\|[ \d]*\| `([\w/]+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(file.parent.relative_to(source).as_posix() for file in packages)


def test_run_lists_the_row_codes_of_the_source():
    calls = [
        node
        for file in (ROOT / "src").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "substitution"
    ]
    used = {call.args[-1].value for call in calls if isinstance(call.args[-1], ast.Constant)}
    section = (ROOT / "docs/run.md").read_text().split("### Row codes")[1].split("\n## ")[0]
    listed = {code for cell in re.findall(r"^\|(.*?)\|", section, re.MULTILINE) for code in re.findall("`(.*?)`", cell)}
    assert used and used - listed == set()
    assert listed - {text for file in (ROOT / "src").rglob("*.py") for text in strings_in(file)} == set()
