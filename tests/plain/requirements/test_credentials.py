"""Secrets stay out of what `install` prints."""

import pytest

from torchport.requirements import known
from torchport.requirements.decisions import redact

SECRET = "s3cretT0ken"


@pytest.mark.parametrize(
    "url", ["https://host.invalid/${TOKEN}/whl/cu121", "https://host.invalid/whl/cu121?key=${TOKEN}"]
)
def test_a_variable_anywhere_in_a_dropped_index(plan, monkeypatch, url):
    monkeypatch.setenv("TOKEN", SECRET)
    said = plan(f"--extra-index-url {url}").said
    assert "left out --extra-index-url https://host.invalid/" in said and SECRET not in said


@pytest.mark.parametrize(
    "url", ["git+https://host.invalid/${TOKEN}/a.git", "git+https://me:${TOKEN}@host.invalid/a.git"]
)
@pytest.mark.parametrize("secret", [SECRET, f"p@{SECRET}"])
def test_the_plan_keeps_the_variable(plan, monkeypatch, url, secret):
    monkeypatch.setenv("TOKEN", secret)
    done = plan(url)  # git may use only files here, so nothing is contacted
    assert done.lines[0] == url and SECRET not in done.said


def test_what_is_written_out_is_hidden():
    assert redact("a https://me@firm.example:pw@host.invalid/a.git@v1") == "a https://***@host.invalid/a.git@v1"
    assert redact("https://host.invalid/a.whl?Signature=abc&b=c (b)") == "https://host.invalid/a.whl?*** (b)"


def test_a_password_does_not_make_an_index_cudas():
    assert not known.is_cuda_index("https://me:a_cu3b@host.invalid/simple")
    assert known.is_cuda_index("https://me:pw@host.invalid/whl/cu121")
