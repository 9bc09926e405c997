import collections
import dataclasses
import types

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchport

Pair = collections.namedtuple("Pair", "x label")


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    x: object
    label: str = "a"


WRAPPERS = [
    lambda x: [x, 1],
    lambda x: (x, None),
    lambda x: {"x": x},
    lambda x: Pair(x, "a"),
    lambda x: Batch(x),
    lambda x: collections.OrderedDict(x=x),
    lambda x: collections.UserDict(x=x),
    lambda x: collections.deque([x]),
    lambda x: types.MappingProxyType({"x": x}),
    lambda x: types.SimpleNamespace(x=x),
]


def inside(container):
    if hasattr(container, "x"):
        return container.x
    return container["x" if hasattr(container, "keys") else 0]


@given(st.lists(st.sampled_from(WRAPPERS), max_size=6))
def test_containers_keep_their_types_and_the_original_is_unchanged(wrappers):
    before = torch.ones(2)
    for wrapper in wrappers:
        before = wrapper(before)
    moved, arrays = torchport.to(before, "meta"), torchport.to_numpy(before)
    for _ in wrappers:
        assert type(moved) is type(arrays) is type(before)
        before, moved, arrays = inside(before), inside(moved), inside(arrays)
    assert moved.is_meta and not before.is_meta and arrays.tolist() == [1, 1]


def test_what_a_container_knows_besides_its_items_survives():
    x, state = torch.ones(2), torch.nn.BatchNorm1d(2).state_dict()
    assert torchport.to(collections.defaultdict(list, x=x), "meta").default_factory is list
    assert torchport.to(collections.deque([x], 3), "meta").maxlen == 3
    assert torchport.to(state, "meta")._metadata == state._metadata
    assert torchport.to(x.max(0), "meta").indices.is_meta


def test_a_tensor_held_twice_stays_one_tensor():
    x = torch.ones(2)
    first, (second,) = torchport.to([x, [x]], "meta")
    assert first is second


def test_a_class_can_implement_its_to_with_ours():
    @dataclasses.dataclass
    class Own:
        x: torch.Tensor

        def to(self, device):
            return torchport.to(self, device)

    assert torchport.to([Own(torch.ones(1))], "meta")[0].x.is_meta


def test_other_objects_pass_through():
    things = ["text", 3, None, torch.nn.Linear, Batch, torch.Size([2]), object()]
    assert torchport.to(things, "meta") is things


def test_cycles_and_extreme_depth_are_refused():
    cycle, deep = [], []
    cycle.append({"self": cycle})
    for _ in range(5000):
        deep = [deep]
    with pytest.raises(torchport.TorchportError, match=r"holds itself, at \[0\]\['self'\]"):
        torchport.to(cycle, "cpu")
    with pytest.raises(torchport.TorchportError, match="more than 200 deep"):
        torchport.to(deep, "cpu")


def test_a_dict_whose_keys_are_its_attributes_moves_both():
    class Options(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    move = lambda options: torchport.to(options, "meta")  # noqa: E731
    for function in (move, torch.compile(move, backend="eager")):
        moved = function(options := Options(x=torch.ones(1)))
        assert moved.x is moved["x"] and moved.x.is_meta and not options.x.is_meta


def test_dtype_is_for_the_tensors_of_its_kind():
    things = [torch.ones(1, dtype=dtype) for dtype in (torch.float64, torch.int64, torch.bool, torch.complex128)]
    dtypes = lambda dtype: [x.dtype for x in torchport.to(things, "cpu", dtype)]  # noqa: E731
    assert dtypes(torch.float16) == [torch.float16, torch.int64, torch.bool, torch.complex128]
    assert dtypes(torch.complex64) == [torch.float64, torch.int64, torch.bool, torch.complex64]
    with pytest.raises(torchport.TorchportError, match="floating-point or complex"):
        dtypes(torch.int32)
    with pytest.raises(torchport.TorchportError, match="weight is torch.complex64"):
        torchport.to(torch.nn.Linear(1, 1, bias=False, dtype=torch.complex64), "cpu", torch.float32)


def test_a_cast_optimizer_still_counts_in_float32():
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.NAdam(model.parameters())
    model(torch.ones(2)).backward()
    optimizer.step()
    torchport.to([model, optimizer], "cpu", dtype=torch.bfloat16)
    optimizer.step()
    state = optimizer.state[model.weight]
    assert model.weight.dtype == state["exp_avg"].dtype == torch.bfloat16
    assert state["step"].dtype == state["mu_product"].dtype == torch.float32


def test_an_objects_own_to_gets_the_options_that_it_takes():
    class Full:
        def to(self, device, **options):
            return options

    class Bare:
        def to(self, device):
            return device

    class Tokens(collections.UserDict):
        def to(self, device, non_blocking=False):
            return self["x"].dtype, non_blocking

    options = {"dtype": torch.float16, "non_blocking": True}
    assert torchport.to([Full(), Tokens(x=torch.ones(1))], "meta", **options) == [options, (torch.float16, True)]
    assert torchport.to(Full(), "meta") == {} and torchport.to(Bare(), "meta", non_blocking=True).type == "meta"
    with pytest.raises(torchport.TorchportError, match="takes no dtype"):
        torchport.to(Bare(), "meta", **options)


def test_non_blocking_reaches_the_copy():
    class Calls(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.Tensor.to:
                asked.append(True in args[2:] or (kwargs or {}).get("non_blocking", False))
            return function(*args, **kwargs or {})

    asked, things = [], [torch.ones(1), torch.nn.Linear(1, 1, bias=False)]
    with Calls():
        torchport.to(things, "meta", non_blocking=True)
    assert asked == [True, True]


@dataclasses.dataclass
class MovesItself:
    x: torch.Tensor

    def to(self, device, dtype=None):
        return torchport.to(self, device, dtype)


def test_one_graph_serves_every_batch():
    graphs, wrappers = [], [*WRAPPERS[:8], MovesItself]

    @torch.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    def move(batch):
        return torchport.to(batch, torchport.device("cpu", indexed=True), torch.float16, non_blocking=True)

    for value in (1.0, 2.0):
        moved = move([wrapper(torch.tensor([value])) for wrapper in wrappers])
        assert [type(each) for each in moved] == [type(wrapper(None)) for wrapper in wrappers]
        assert {(inside(each).dtype, inside(each).item()) for each in moved} == {(torch.float16, value)}
    assert len(graphs) == 1


def test_a_to_that_was_put_on_the_module_is_used():
    model, calls = torch.nn.Identity(), []
    model.to = calls.append  # as accelerate does
    assert torchport.to(model, "meta") is model and calls == [torch.device("meta")]
