"""Wrong results that Mac users have reported. A match is a lead to follow, not a diagnosis."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

_TORCH = "https://github.com/pytorch/pytorch/"


class KnownBug(NamedTuple):
    id: str
    summary: str
    link: str
    families: str  # of ops, as checking/families.py names them
    signs: str = ""  # kinds of problem or of narrowed condition, any of which a match must show
    needs_history: bool = False

    def as_json(self) -> dict[str, str]:
        return {"id": self.id, "summary": self.summary, "link": self.link}


def _bug(id: str, report: str, families: str, signs: str, summary: str, needs_history: bool = False) -> KnownBug:
    return KnownBug(id, summary, report if "://" in report else _TORCH + report, families, signs, needs_history)


_ATTENTION = "_scaled_dot_product_attention_math_for_mps _scaled_dot_product_efficient_attention"
_BATCH_NORM = "native_batch_norm _native_batch_norm_legit _batch_norm_with_update"
_CLAMP = "clamp clamp_min clamp_max"

# fmt: off
KNOWN_BUGS = (
    _bug("abs-integer-via-float32", "issues/190052", "abs", "dtype",
         "abs rounds integers above 2**24 through float32"),
    _bug("addcdiv-noncontiguous", "issues/118115", "addcdiv addcmul", "layout",
         "in-place addcdiv is wrong on transposed tensors, so Adam doesn't update them"),
    _bug("arange-zeros", "pull/78789", "arange", "",
         "arange gives zeros (torch 1.12 nightlies)"),
    _bug("argsort-dim0-large", "issues/183885", "sort", "size",
         "sorting along dimension 0 of a very wide tensor gives indices that are out of order"),
    _bug("baddbmm-beta0-nan", "issues/187521", "baddbmm", "non-finite",
         "baddbmm with beta=0 lets NaN from its ignored input through"),
    _bug("batchnorm-backward-channels-last", "issues/175189", "native_batch_norm_backward batch_norm_backward",
         "layout", "batch norm's gradients are wrong for channels_last input"),
    _bug("batchnorm-sliced-input", "issues/133520", _BATCH_NORM, "offset",
         "batch norm ignores the storage offset of a sliced input"),
    _bug("cast-reinterprets-bits", "issues/78091", "_to_copy copy", "mixed",
         "a cast copies the bits instead of converting the values"),
    _bug("clamp-inplace-box-columns", "https://github.com/ultralytics/ultralytics/issues/5817", _CLAMP,
         "layout offset stray-write", "in-place clamp is wrong on a column of a larger tensor"),
    _bug("clamp-min-int-float-bound", "issues/133100", _CLAMP, "dtype scalar",
         "clamping an integer tensor with a float bound gives zeros"),
    _bug("clamp-tiny-min-cached", "issues/167767", "clamp", "",
         "clamp reuses an earlier call's bound when both are below 1e-6", needs_history=True),
    _bug("cpu-scalar-view-offset", "issues/187117", "add sub mul div", "offset",
         "a 0-dim CPU operand is read from the start of its storage"),
    _bug("embedding-out-of-range", "issues/123119", "embedding index_select", "missing-error",
         "an index past the end of an embedding gives zeros instead of an error"),
    _bug("layernorm-mixed-dtype", "issues/190054", "native_layer_norm", "mixed dtype non-finite",
         "layer norm reads float32 parameters as the input's half type"),
    _bug("linear-noncontiguous-weight", "pull/162779", "linear", "layout",
         "linear is wrong with a non-contiguous weight"),
    _bug("lstm-eval-after-training", "issues/180744", "_lstm_mps", "",
         "an LSTM with dropout gives wrong outputs in eval mode after training", needs_history=True),
    _bug("multinomial-zero-probability", "issues/192577", "multinomial exponential", "",
         "multinomial sometimes chooses a category whose probability is zero"),
    _bug("nonblocking-source-freed", "issues/139550", "_to_copy copy", "non-blocking",
         "a non-blocking upload reads its source after it was freed"),
    _bug("pad-5d-large-frame", "issues/194922", "constant_pad_nd", "size",
         "constant padding of a 5-D tensor loses the data once a frame has 65,536 elements"),
    _bug("random-inplace-noncontiguous", "pull/165267", "uniform normal exponential bernoulli random", "layout",
         "a random fill of a non-contiguous tensor is not written back"),
    _bug("sdpa-decode-long-cache", "issues/174861", _ATTENTION, "dtype",
         "half-precision attention of a few queries over 1,024 or more keys is wrong"),
    _bug("sdpa-fully-masked-row", "issues/156707", _ATTENTION, "non-finite",
         "attention gives NaN for a row that is masked everywhere"),
    _bug("sdpa-permuted-qkv", "issues/181133", _ATTENTION, "layout",
         "attention is wrong on permuted query, key and value"),
    _bug("setitem-spills-macos-14-4", "issues/122016", "copy fill", "stray-write",
         "assigning to one element also overwrites another"),
    _bug("topk-over-16", "issues/78915", "topk", "size",
         "topk gives zeros after the first 16"),
    _bug("where-noncontiguous-condition", "issues/150967", "where", "layout",
         "where is wrong with a transposed condition"),
)
# fmt: on


def match(device_type: str, family: str, signs: Collection[str]) -> KnownBug | None:
    """The known bug that a finding resembles. One with a sign in common beats one that asks for none."""
    candidates = [bug for bug in KNOWN_BUGS if device_type == "mps" and family in bug.families.split()]
    with_signs = [bug for bug in candidates if any(sign in signs for sign in bug.signs.split())]
    return next(iter(with_signs or [bug for bug in candidates if not bug.signs]), None)
