"""Dataclass defaults as Python 3.10 took them. On 3.10 itself, these confirm the expected values."""

import dataclasses
import sys

import pytest


@dataclasses.dataclass
class Inner:
    width: int = 1


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True}, {"kw_only": True}])
def test_an_instance_of_another_dataclass_is_a_shared_default(options):
    plain, in_field = Inner(2), Inner(3)

    @dataclasses.dataclass(**options)
    class Outer:
        first: Inner = plain
        second: Inner = dataclasses.field(default=in_field, repr=False, metadata={"help": "text"})

    assert Outer().first is plain and Outer().second is in_field and Outer(first=Inner(4)).first.width == 4
    first, second = dataclasses.fields(Outer)
    assert (first.name, first.type, first.kw_only) == ("first", Inner, "kw_only" in options)
    assert first.default is plain and second.default is in_field and second.metadata["help"] == "text"
    assert "second" not in repr(Outer())


def test_each_use_is_in_the_summary(rows):
    dataclasses.make_dataclass("Outer", [("inner", Inner, Inner()), ("number", int, 1)])
    assert rows() == ({"removed unhashable dataclass default": 1} if sys.version_info >= (3, 11) else {})


@pytest.mark.parametrize("default", [[], {}, set()])
def test_what_was_always_refused_still_is(default):
    with pytest.raises(ValueError, match="mutable default"):
        dataclasses.make_dataclass("Outer", [("items", object, dataclasses.field(default=default))])
