"""For each bug that the simulator replays: its report's program, the op at fault and the line that calls it."""

from pathlib import Path

import torch

from torchport.core.releases import release_of

REPORTS = Path(__file__).parent / "cases" / "reports_mps"
_FROM_2_16 = release_of(torch.__version__) >= (2, 16)
_ATTENTION = "aten::_scaled_dot_product_" + ("efficient_attention" if _FROM_2_16 else "attention_math_for_mps")
CULPRITS = {
    "abs-integer-via-float32": ("aten::abs", ".abs()"),
    "addcdiv-noncontiguous": ("aten::addcdiv_", "weight.addcdiv_("),
    "arange-zeros": ("aten::arange", "torch.arange("),
    "argsort-dim0-large": ("aten::sort", ".argsort("),
    "baddbmm-beta0-nan": ("aten::baddbmm", "torch.baddbmm("),
    "batchnorm-backward-channels-last": ("aten::native_batch_norm_backward", "layer(x)"),
    "batchnorm-sliced-input": ("aten::native_batch_norm", "norm(batch"),
    "cast-reinterprets-bits": ("aten::_to_copy", ".type("),
    "clamp-inplace-box-columns": ("aten::clamp_", ".clamp_("),
    "clamp-min-int-float-bound": ("aten::clamp_min", ".clamp_min("),
    "clamp-tiny-min-cached": ("aten::clamp", "min=1e-8"),
    "cpu-scalar-view-offset": ("aten::mul", "latent * schedule"),
    "embedding-out-of-range": ("aten::embedding", "vocabulary(torch"),
    "layernorm-mixed-dtype": ("aten::native_layer_norm", "F.layer_norm("),
    "linear-noncontiguous-weight": ("aten::linear", "F.linear("),
    "lstm-eval-after-training": ("aten::_lstm_mps", "got = net("),
    "multinomial-zero-probability": ("aten::multinomial", "torch.multinomial("),
    "pad-5d-large-frame": ("aten::constant_pad_nd", "F.pad("),
    "random-inplace-noncontiguous": ("aten::uniform_", "table.uniform_("),
    "sdpa-decode-long-cache": (_ATTENTION, "got = F.scaled_dot_product_attention("),
    "sdpa-fully-masked-row": (_ATTENTION, "F.scaled_dot_product_attention("),
    "sdpa-permuted-qkv": (_ATTENTION, "F.scaled_dot_product_attention("),
    "setitem-spills-macos-14-4": ("aten::fill_" if _FROM_2_16 else "aten::copy_", "slots[position] ="),
    "topk-over-16": ("aten::topk", "torch.topk("),
    "where-noncontiguous-condition": ("aten::where", "torch.where("),
}
_WITHOUT_REPORT = {
    "arange-zeros": 'import torch\nassert torch.arange(10, device="mps").tolist() == list(range(10))\n',
    "cast-reinterprets-bits": 'import torch\nassert torch.ones(2, device="mps").type(torch.int32).tolist() == [1, 1]\n',
    "multinomial-zero-probability": (  # the report's own program draws a thousand times
        "import torch\nweights = torch.zeros(151936)\nweights[[17, 90000]] = 0.5\n"
        'assert torch.multinomial(weights.to("mps"), 1).item() in (17, 90000)\n'
    ),
}


def program_of(bug, folder):
    if bug not in _WITHOUT_REPORT:
        return (REPORTS / f"silent_{bug.replace('-', '_')}.py").resolve()
    (path := folder / "program.py").write_text(_WITHOUT_REPORT[bug])
    return path


def line_of(bug, program):
    lines = enumerate(program.read_text().splitlines(), 1)
    return next(number for number, text in lines if CULPRITS[bug][1] in text and not text.startswith("#"))
