"""Each kind of wrong result is a finding, and each kind of right one is not."""

import math

import pytest
import torch
import torch.nn.functional as F
from broken_kernels import altered, kernel
from verified_programs import findings_of, rand

import torchport
from torchport.verification.checking import check

aten = torch.ops.aten


def with_first(value):
    return lambda result, *_: result.flatten().index_fill(0, torch.tensor(0), value).view(result.shape)


WRONG_RESULTS = {
    "scaled": (aten.mm.default, lambda r, *_: r * 1.001, lambda: rand(9, 70) @ rand(70, 8), "values"),
    "one element": (aten.tanh.default, with_first(0.123), lambda: rand(999).tanh(), "values"),
    "half": (aten.exp.default, lambda r, *_: r * 1.02, lambda: rand(99, dtype=torch.half).exp(), "values"),
    "small among large": (aten.exp.default, lambda r, *_: r.clamp(min=1), lambda: (rand(99) * 20).exp(), "values"),
    "NaN": (aten.cumsum.default, with_first(math.nan), lambda: rand(9).cumsum(0), "non-finite"),
    "lost NaN": (aten.sum.default, lambda r, *_: r.nan_to_num(), lambda: rand(9).log().sum(), "non-finite"),
    "sign of inf": (aten.log.default, lambda r, *_: -r, lambda: torch.zeros(3, device="mps").log(), "non-finite"),
    "integer": (aten.cumsum.default, lambda r, *_: r + 1, lambda: (rand(9) * 1e9).long().cumsum(0), "values"),
    "dtype": (aten.sin.default, lambda r, *_: r.half(), lambda: rand(9).sin(), "dtype"),
    "shape": (aten.sin.default, lambda r, *_: r[1:], lambda: rand(9).sin(), "shape"),
    "input": (aten.sin.default, lambda r, x: (x.zero_(), r)[1], lambda: rand(9).sin(), "changed-argument"),
    "order": (aten.topk.default, lambda r, *_: (r[0], r[1].flip(0)), lambda: rand(9).topk(3), "values"),
    "factors": (
        aten.linalg_lu_factor_ex.default,
        lambda r, *_: (-r[0], *r[1:]),
        lambda: torch.linalg.lu_factor_ex(rand(4, 4)),
        "residual",
    ),
    "range": (aten.rand.default, lambda r, *_: r + 0.5, lambda: torch.rand(20, device="mps"), "random"),
    "spread": (aten.randn.default, lambda r, *_: r * 2, lambda: torch.randn(9999, device="mps"), "random"),
}


@pytest.mark.parametrize("name", WRONG_RESULTS)
def test_a_wrong_result_is_found_and_its_reproducer_tells_right_from_wrong(name):
    op, alter, program, kind = WRONG_RESULTS[name]
    with altered(op, alter):
        (finding,) = findings_of(program)
        assert (finding.overload, finding.kind, finding.file) == (op.name(), kind, __file__)
        with pytest.raises(AssertionError):
            exec(finding.reproducer, {})
    exec(finding.reproducer, {})


def test_a_write_just_outside_a_view():
    def overrun(view):
        view.as_strided([len(view) + 1], [1]).fill_(0)
        return view

    with kernel(aten.zero_.default, overrun):
        (finding,) = findings_of(lambda: rand(20)[3:9].zero_())
        with pytest.raises(AssertionError):
            exec(finding.reproducer, {})
    assert finding.kind == "stray-write"
    exec(finding.reproducer, {})


def test_an_optimizer_update_too_small_for_the_allowance_may_not_be_skipped():
    weight = torch.ones(64, device="mps", requires_grad=True)
    weight.grad = rand(64)
    with kernel(aten.addcdiv_.default, lambda self, *_, **__: self):
        (finding,) = findings_of(torch.optim.Adam([weight], lr=3e-7, weight_decay=0).step)
    assert (finding.op, finding.kind) == ("aten::addcdiv_", "unwritten")


def test_a_backward_op_is_placed_at_its_forward_line_and_module():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Sequential(torch.nn.Tanh())).to("mps")

    def program():
        output = model(rand(3, 4))
        output.exp().sum().backward()

    with altered(aten.tanh_backward.default, lambda result, *_: result * 2):
        (finding,) = findings_of(program)
    assert (finding.source, finding.stage) == ("output = model(rand(3, 4))", "backward")
    assert finding.module == "Sequential.1.0 (Tanh)"


def test_a_third_party_op_registered_late():
    def program():
        with torch.library._scoped_library("someone", "DEF") as library:
            for name in ("double", "private"):
                library.define(f"{name}(Tensor x) -> Tensor")
                library.impl(name, lambda x: x * 3, "MPS")
            library.impl("double", lambda x: x * 2, "CPU")
            torch.ops.someone.double(torch.ops.someone.private(rand(4)))

    with torchport.verify(quiet=True) as verification:
        program()
    assert [finding.op for finding in verification.findings] == ["someone::double"]
    unchecked = {"op": "someone::private", "reason": "the CPU has no kernel for it", "count": 1}
    assert verification.coverage["unchecked"] == [unchecked]


def test_an_upload_that_reads_its_source_after_it_was_freed():
    late = []

    def lazy_upload(source, non_blocking=False, **options):
        result = torch.empty(source.shape, dtype=source.dtype, device=options["device"]).copy_(source)
        late.append(non_blocking and result.zero_())
        return result

    with kernel(aten._to_copy.default, lazy_upload), torchport.verify(heal=True, quiet=True) as verification:
        uploaded = torch.arange(1, 6).to("mps", non_blocking=True)
        assert not verification.findings  # nothing has waited for it yet
        assert uploaded.tolist() == [1, 2, 3, 4, 5]
    (finding,) = verification.findings
    assert "non_blocking=True" in finding.source and "non_blocking=True" in finding.trigger
    assert (finding.known_bug["id"], finding.cure) == ("nonblocking-source-freed", "a blocking copy")


def other_ties(result, source, *_):
    values, indices = source.cpu().flip(0).sort(stable=True)
    return values, len(source) - 1 - indices


def tf32(tensor):
    return (tensor.cpu().view(torch.int32) & -8192).view(torch.float32)


def ties():
    return torch.tensor([2.0, 1.0, 2.0, 1.0], device="mps")


RIGHT_RESULTS = {
    "ties in sort": (aten.sort.default, other_ties, lambda: ties().sort()),
    "ties in topk": (aten.topk.default, lambda r, *_: (r[0], 2 - r[1]), lambda: ties().topk(1)),
    "ties in cummax": (aten.cummax.default, lambda r, *_: (r[0], r[1] * 0), lambda: ties().cummax(0)),
    "signs in qr": (aten.linalg_qr.default, lambda r, *_: (-r[0], -r[1]), lambda: torch.linalg.qr(rand(5, 3))),
    "signs in svd": (
        aten._linalg_svd.default,
        lambda r, *_: (-r[0], r[1], -r[2]),
        lambda: aten._linalg_svd(rand(5, 3)),
    ),
    "signs in eigh": (aten._linalg_eigh.default, lambda r, *_: (r[0], -r[1]), lambda: torch.linalg.eigh(rand(4, 4))),
    "a sum in sequence": (
        aten.sum.default,
        lambda r, x: torch.tensor(x.cpu().numpy().cumsum()[-1]),
        lambda: ((x := rand(9999)) - x.mean()).sum(),
    ),
    "a complex sum that cancels": (
        aten.sum.default,
        lambda r, *_: r + 1e-5,
        lambda: (rand(99) * 1j).diff(append=rand(99)[:1] * 1j).sum(),
    ),
    "flushed subnormals": (aten.mul.Tensor, lambda r, *_: r * 0, lambda: rand(9) * 1e-42),
    "repeated indices": (
        aten.scatter.src,
        lambda r, base, dim, index, src: base.cpu().scatter(dim, index.cpu().flip(0), src.cpu().flip(0)),
        lambda: rand(5).scatter(0, torch.tensor([1, 1, 2], device="mps"), rand(3)),
    ),
}


@pytest.mark.parametrize("name", RIGHT_RESULTS)
def test_another_right_answer_is_no_finding(name):
    op, alter, program = RIGHT_RESULTS[name]
    with altered(op, alter):
        assert findings_of(program) == []


def test_tf32_rounding_is_wrong_on_a_device_that_has_no_tf32():
    with altered(aten.mm.default, lambda r, a, b: tf32(a) @ tf32(b)):
        assert len(findings_of(lambda: rand(9, 70) @ rand(70, 8))) == 1


def test_the_same_seed_twice_and_writes_into_one_buffer_are_no_findings():
    def program():
        buffer = rand(40)
        for _ in range(2):
            torch.mps.manual_seed(1)
            buffer.uniform_()
        torch._foreach_add_([buffer[:9], buffer[9:20]], [buffer[20:29], buffer[29:]])
        buffer.add_(buffer)
        torch.add(buffer, 1, out=torch.empty(0, device="mps"))

    assert findings_of(program) == []


def test_real_inputs_reach_a_reproducer_only_on_request():
    with altered(aten.neg.default, lambda result, *_: result + 1):
        secret = torch.tensor([31337, 424242], device="mps")
        assert "424242" not in findings_of(secret.neg)[0].reproducer
        reproducer = findings_of(secret.neg, real_inputs=True)[0].reproducer
        assert "[31337, 424242]" in reproducer
        with pytest.raises(AssertionError):
            exec(reproducer, {})


@pytest.mark.parametrize(
    "op, program",
    [
        (aten.mul.Tensor, lambda: rand(3, 300, 100) * rand(100)),
        (aten.cos.default, lambda: rand(300, 300).t().mul_(2).normal_().cos().contiguous()),
        (aten.mm.default, lambda: rand(900, 8) @ rand(8, 90)),
        (aten._softmax.default, lambda: F.softmax(rand(900, 90), 1)),
    ],
)
def test_a_call_too_large_to_copy_is_checked_at_its_end(op, program, monkeypatch):
    monkeypatch.setattr(check, "MAX_BYTES", 2**16)

    def last_element_wrong(result, *_):
        result[(-1,) * result.dim()] += 1
        return result

    with torchport.verify(all=True, quiet=True) as clean:
        program()
    assert not clean.findings and clean.coverage["checked_in_part"] >= 1
    with altered(op, last_element_wrong), torchport.verify(quiet=True) as verification:
        program()
    assert [finding.overload for finding in verification.findings] == [op.name()]


def test_what_cannot_be_split_is_counted_and_named(monkeypatch):
    monkeypatch.setattr(check, "MAX_BYTES", 2**10)
    large = rand(999)
    with torchport.verify(quiet=True) as verification:
        large.cumsum(0), large.cumsum(0)
    (entry,) = verification.coverage["unchecked"]
    assert (entry["op"], entry["count"]) == ("aten::cumsum", 2) and "cannot be split" in entry["reason"]


@pytest.mark.parametrize("shapes", [((3, 5, 8), (3, 6, 8)), ((2, 4, 5, 8), (1, 4, 6, 8)), ((2, 2, 2, 5, 8),) * 2])
def test_attention_of_any_rank_is_checked_and_right(shapes):
    query, key = (torch.randn(shape, device="mps", requires_grad=True) for shape in shapes)
    with torchport.verify(all=True, quiet=True) as verification:
        torch.nn.functional.scaled_dot_product_attention(query, key, key).square().sum().backward()
    assert verification.findings == [] and verification.coverage["unchecked"] == []
