import json
import site
import sys

import pytest

from torchport.core import provided
from torchport.core.errors import UsageError


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(site, "ENABLE_USER_SITE", False)
    return tmp_path / "share" / "torchport" / "provided.json"


def test_projects_that_share_an_environment_add_to_one_record(record):
    assert provided.remembered() == ()
    assert provided.remember(["xformers"]) == str(record)
    provided.remember(["flash_attn", "xformers"])
    assert provided.remembered() == ("flash_attn", "xformers")
    assert json.loads(record.read_text()) == {"format": 1, "stand_ins": ["flash_attn", "xformers"]}


def test_the_users_folder_is_used_where_the_environment_cannot_be_written(record, tmp_path, monkeypatch):
    (tmp_path / "share").write_text("a file in the folder's place")
    with pytest.raises(UsageError, match="could not write .* --provide"):
        provided.remember(["apex"])
    monkeypatch.setattr(site, "ENABLE_USER_SITE", True)
    monkeypatch.setattr(site, "USER_BASE", str(tmp_path / "user"))
    assert provided.remember(["apex"]).startswith(str(tmp_path / "user"))
    assert provided.remembered() == ("apex",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "Delete it"),
        ("[]", "Delete it"),
        ('{"format": 1, "stand_ins": "apex"}', "not a list of names"),
        ('{"format": 2}', "Upgrade torchport"),
    ],
)
def test_a_record_that_cannot_be_read_is_an_error(record, text, message):
    record.parent.mkdir(parents=True)
    record.write_text(text)
    with pytest.raises(UsageError, match=message):
        provided.remembered()
