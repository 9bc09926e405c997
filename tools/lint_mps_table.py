"""The linter's table of public functions that each torch release lacks on mps. sim_tables.py writes it.

Only functions whose forward pass always needs a missing op are listed.
"""

import json
import re
from pathlib import Path

from torchport.core.releases import release_of
from torchport.lint import mps_table

TARGET = Path(mps_table.__file__)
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
# They never see an mps tensor, or other overloads of them work, or only the stubs have them.
LEFT_OUT = {"from_file", "to_mkldnn", "mkldnn_rnn_layer", "logit_", "batch_norm_update_stats", "unique_dim"}


def namespaces(wheel):
    """The names in each public namespace, from the wheel's own stubs and sources."""

    def defined(path):
        return set(re.findall(r"(?m)^(?:def )?(\w+)(?:\(| = )", wheel.read(f"torch/{path}").decode()))

    def methods(path, name):
        body = re.search(rf"(?ms)^class {name}\(.*?(?=^\w|\Z)", wheel.read(f"torch/{path}").decode())[0]
        return set(re.findall(r"(?m)^    def (\w+)\(", body))

    return {
        "torch": defined("_C/_VariableFunctions.pyi"),
        "torch.nn.functional": defined("nn/functional.py"),
        "torch.Tensor": methods("_C/__init__.pyi", "TensorBase") | methods("_tensor.py", "Tensor"),
        **{f"torch.{family}": defined(f"{family}/__init__.py") for family in ("linalg", "special", "fft")},
    }


def public_names(op, homes):
    names = [f"torch.{name}" for name in REACHES.get(op, "").split()]
    if not op.startswith("_") and "." not in op and op not in LEFT_OUT:
        family, _, rest = op.partition("_")
        if f"torch.{family}" in homes:
            names += [f"torch.{family}.{rest}"] if rest in homes[f"torch.{family}"] else []
        else:
            names += [f"{home}.{op}" for home in ("torch", "torch.nn.functional") if op in homes[home]]
    methods = {op, *(name.removeprefix("torch.") for name in names)} - LEFT_OUT
    return names + [f"torch.Tensor.{name}" for name in methods if name[0] != "_" and name in homes["torch.Tensor"]]


def lacking_in(wheel, missing_ops):
    homes = namespaces(wheel)
    return {name for op in missing_ops for name in public_names(op, homes)}


def stored():
    """The functions that each release lacks, as the table has them now."""
    return {
        release: {name for name, releases in mps_table.LACKING.items() if release in releases.split()}
        for release in mps_table.RELEASES
    }


def write(lacking):
    releases = sorted(lacking, key=release_of)
    rows = "".join(
        f'    "{name}": "{" ".join(release for release in releases if name in lacking[release])}",\n'
        for name in sorted(set().union(*lacking.values()))
    )
    TARGET.write_text(
        '"""Written by tools/sim_tables.py from the macOS wheels\' op lists. Do not edit."""\n\n'
        f"RELEASES = {json.dumps(releases)}\n"
        "# A public function, and the releases in which it raises on mps.\n"
        f"LACKING = {{\n{rows}}}\n"
    )
