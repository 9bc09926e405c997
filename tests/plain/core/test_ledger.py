from types import ModuleType

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchport.core.ledger import Ledger

KINDS = st.sampled_from(["class", "module", "dict", "list"])
CHANGES = st.lists(st.tuples(KINDS, st.sampled_from("abc"), st.integers()))


@given(CHANGES, CHANGES)
def test_undo_restores_any_patches_exactly(kept, undone):
    base = type("Base", (), {"a": "inherited"})
    owners = {"class": type("Child", (base,), {"b": staticmethod(len)}), "module": ModuleType("m"), "dict": {"a": 0}}
    items, ledger = ["first"], Ledger()

    def state():
        return dict(vars(owners["class"])), dict(vars(owners["module"])), dict(owners["dict"]), list(items)

    def apply(changes):
        for kind, name, value in changes:
            if kind == "list":
                ledger.insert(items, 0, object())
            else:
                (ledger.set_item if kind == "dict" else ledger.set)(owners[kind], name, value)

    start = state()
    apply(kept)
    middle, mark = state(), len(ledger)
    apply(undone)
    ledger.undo(keep=mark)
    assert state() == middle
    ledger.undo()
    assert state() == start


def test_failing_step_does_not_stop_the_rest():
    ledger, mapping = Ledger(), {}
    ledger.set_item(mapping, "key", 1)
    ledger.defer(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ledger.undo()
    assert mapping == {}
