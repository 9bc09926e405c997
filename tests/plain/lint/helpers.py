"""Lint and fix, in this process, on text."""

import pathlib
import re
import tempfile
import textwrap

from torchport.lint.engine import lint
from torchport.lint.fixing.plan import plan
from torchport.lint.fixing.policy import Policy

PRELUDE = "import torch\n"
_HELPER = re.compile(r"\n*def _pick_device\(.*?else .cpu.\)\n+", re.DOTALL)


def _write(folder, files):
    for name, content in files.items():
        path = pathlib.Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())


def codes(text, release="2.13"):
    with tempfile.TemporaryDirectory() as folder:
        _write(folder, {"a.py": PRELUDE + textwrap.dedent(text)})
        outcome = lint([f"{folder}/a.py"], release)
    assert not outcome.skipped
    return [finding.code for finding in outcome.findings]


def findings_in_folder(files):
    """As "file:code"."""
    with tempfile.TemporaryDirectory() as folder:
        _write(folder, {name: PRELUDE + text for name, text in files.items()})
        findings = lint([folder], "2.13").findings
        return [f"{pathlib.Path(finding.file).relative_to(folder)}:{finding.code}" for finding in findings]


def fix_files(files, unsafe=False):
    """The new bytes of each file, and the remaining findings. Checks that a second run changes nothing."""
    with tempfile.TemporaryDirectory() as folder:
        _write(folder, {".git/HEAD": "", **files})
        changes, outcome, *_ = plan([folder], Policy(unsafe))
        assert not outcome.skipped
        for change in changes:
            pathlib.Path(change.path).write_bytes(change.after)
        assert plan([folder], Policy(unsafe)).changes == []
        names = [*files, *(str(pathlib.Path(change.path).relative_to(folder)) for change in changes)]
        return {name: pathlib.Path(folder, name).read_bytes() for name in names}, outcome.findings


def fix_program(text, unsafe=False, oldest=None):
    declared = {"requirements.txt": f"torch>={oldest}"} if oldest else {}
    return fix_files({"a.py": PRELUDE + textwrap.dedent(text), **declared}, unsafe)[0]["a.py"].decode()


def without_helper(text):
    return _HELPER.sub("\n", text)


def fixed(text, unsafe=False, oldest=None):
    """The fixed text, without the import and the helper."""
    return without_helper(fix_program(text, unsafe, oldest)).removeprefix(PRELUDE).strip()


def why_not(text, unsafe=False):
    """The messages of a program that `fix` leaves as it is."""
    text = PRELUDE + textwrap.dedent(text)
    after, findings = fix_files({"a.py": text}, unsafe)
    assert after["a.py"].decode() == text
    return " ".join(finding.message for finding in findings)
