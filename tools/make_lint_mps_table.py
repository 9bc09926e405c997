"""Write src/torchport/lint/mps_table.py: which public functions each torch release lacks on mps.

    python tools/make_lint_mps_table.py MISSING_OPS_JSON

The input maps each release to the ATen overloads that its macOS wheel lacks ("missing") or runs on the CPU
("cpu_fallback"). Only functions whose forward pass always needs such an op are listed.
"""

import argparse
import json
import pathlib

import torch

TARGET = pathlib.Path(__file__).parents[1] / "src" / "torchport" / "lint" / "mps_table.py"
# Public names that differ from the op which they always reach.
REACHES = {
    "_adaptive_avg_pool3d": "nn.functional.adaptive_avg_pool3d nn.AdaptiveAvgPool3d",
    "_cholesky_solve_helper": "cholesky_solve",
    "_ctc_loss": "ctc_loss nn.functional.ctc_loss nn.CTCLoss",
    "_embedding_bag": "embedding_bag nn.functional.embedding_bag nn.EmbeddingBag",
    "_linalg_det": "det linalg.det",
    "_linalg_eigh": "linalg.eigh linalg.eigvalsh",
    "_linalg_eigvals": "linalg.eigvals",
    "_linalg_slogdet": "slogdet logdet linalg.slogdet",
    "_linalg_solve_ex": "linalg.solve linalg.solve_ex",
    "_linalg_svd": "linalg.svdvals",
    "_logcumsumexp": "logcumsumexp",
    "_cummax_helper": "cummax",
    "_cummin_helper": "cummin",
    "_pdist_forward": "pdist nn.functional.pdist",
    "adaptive_max_pool3d": "nn.AdaptiveMaxPool3d",
    "avg_pool3d": "nn.AvgPool3d",
    "channel_shuffle": "nn.ChannelShuffle",
    "fake_quantize_per_channel_affine_cachemask": "fake_quantize_per_channel_affine",
    "fake_quantize_per_tensor_affine_cachemask": "fake_quantize_per_tensor_affine",
    "fractional_max_pool2d": "nn.FractionalMaxPool2d",
    "fractional_max_pool3d": "nn.FractionalMaxPool3d",
    "frexp.Tensor_out": "frexp",
    "kthvalue.values": "kthvalue",
    "linalg_cholesky_ex": "linalg.cholesky",
    "linalg_householder_product": "orgqr",
    "linalg_ldl_factor_ex": "linalg.ldl_factor",
    "linalg_lstsq.out": "linalg.lstsq",
    "linalg_matrix_exp": "matrix_exp",
    "linalg_qr": "qr",
    "logspace.out": "logspace",
    "max_pool3d_with_indices": "nn.functional.max_pool3d nn.MaxPool3d",
    "multi_margin_loss": "nn.MultiMarginLoss",
    "multilabel_margin_loss_forward": "nn.functional.multilabel_margin_loss nn.MultiLabelMarginLoss",
    "put_": "put",
    "rrelu_with_noise": "rrelu nn.functional.rrelu nn.RReLU",
}
# They never see an mps tensor, or other overloads of them work.
LEFT_OUT = {"from_file", "to_mkldnn", "mkldnn_rnn_layer", "logit_", "batch_norm_update_stats"}


def public_names(op):
    names = [f"torch.{name}" for name in REACHES.get(op, "").split()]
    if not op.startswith("_") and "." not in op and op not in LEFT_OUT:
        family, _, rest = op.partition("_")
        if family in ("linalg", "special", "fft"):
            names += [f"torch.{family}.{rest}"] if hasattr(getattr(torch, family), rest) else []
        else:
            homes = {"torch": torch, "torch.nn.functional": torch.nn.functional}
            names += [f"{prefix}.{op}" for prefix, home in homes.items() if hasattr(home, op)]
    methods = {op, *(name.removeprefix("torch.") for name in names)} - LEFT_OUT
    return names + [f"torch.Tensor.{name}" for name in methods if name[0] != "_" and hasattr(torch.Tensor, name)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("missing_ops", type=pathlib.Path)
    facts = json.loads(parser.parse_args().missing_ops.read_text())
    releases = {version.rsplit(".", 1)[0]: entry for version, entry in facts.items()}
    lacking = {}
    for release, entry in releases.items():
        for name in {name for op in set(entry["missing"]) - set(entry["cpu_fallback"]) for name in public_names(op)}:
            lacking.setdefault(name, []).append(release)
    rows = "".join(f'    "{name}": "{" ".join(lacking[name])}",\n' for name in sorted(lacking))
    TARGET.write_text(
        '"""Written by tools/make_lint_mps_table.py from the macOS wheels\' op lists. Do not edit."""\n\n'
        f"RELEASES = {json.dumps(list(releases))}\n"
        "# A public function, and the releases in which it raises on mps.\n"
        f"LACKING = {{\n{rows}}}\n"
    )


if __name__ == "__main__":
    main()
