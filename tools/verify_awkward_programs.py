"""Right programs whose results look wrong in some way. verify_awkward.py runs each function of `device` here."""

import contextlib
import math

import torch
import torch.nn.functional as F
from torch import distributions, linalg, nn
from torch.utils.checkpoint import checkpoint

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (torch.float32, *HALVES)


def _randn(device, *shape, dtype=torch.float32):
    return torch.randn(shape).to(device, dtype)


def _graded(device, *shape, dtype=torch.float32, dim=0):
    """Its slices along `dim` span as many decades as the dtype can take."""
    sizes = torch.logspace(0, -3 if dtype == torch.float16 else -12, shape[dim])
    return (torch.randn(shape).movedim(dim, -1) * sizes).movedim(-1, dim).to(device, dtype)


def _both_ways(function, *inputs):
    result = function(*(each.detach().requires_grad_() for each in inputs))
    result.backward(torch.randn(result.shape).to(result), retain_graph=True)
    result.backward(torch.full_like(result, 0.37))


def _conditioned(device, size, condition, dtype=torch.float32):
    left, right = (linalg.qr(torch.randn(size, size, dtype=torch.float64))[0] for _ in range(2))
    return (left * torch.logspace(0, -math.log10(condition), size) @ right).to(device, dtype)


@contextlib.contextmanager
def _set(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _products(device, dtype):
    for rows, inner, columns in ((1, 4096, 512), (8, 32768, 8), (32, 4096, 32), (64, 65536, 64), (127, 9001, 33)):
        left, right = _randn(device, rows, inner, dtype=dtype), _randn(device, inner, columns, dtype=dtype)
        left @ right, left.abs() @ right.abs() / 8, (left.abs() / 8) @ (right - right.mean(0)), left @ right[:, 0]
        torch.full_like(left, 0.3) @ torch.full_like(right, 0.1), left.sign() @ right.sign(), left.softmax(1) @ right
        torch.addmm(right[0] * 300, left, right, alpha=0.1), F.linear(left, right.t().contiguous(), right[1])
        left[:, 7] *= 300
        left @ right, left[0] @ right[:, 0]


def long_products(device):
    for dtype in FLOATS:
        _products(device, dtype)


def tf32_products(device):
    with _set(torch.backends.cuda.matmul, "allow_tf32", True):
        _products(device, torch.float32)
        graded_rows(device), solvers(device)


def float16_accumulation(device):
    with _set(torch.backends.cuda.matmul, "allow_fp16_accumulation", True):
        _products(device, torch.float16)


def graded_rows(device):
    for dtype in FLOATS:
        for dim in (0, 1):
            x, weight = _graded(device, 96, 200, dtype=dtype, dim=dim), _graded(device, 64, 200, dtype=dtype)
            _both_ways(F.linear, x, weight)
            for function in (F.gelu, F.silu, F.mish, F.softplus, F.elu, F.normalize, torch.tanh, torch.expm1):
                _both_ways(function, x)
            for function in (torch.sum, torch.var, torch.cumsum, torch.logsumexp, torch.softmax, torch.log_softmax):
                _both_ways(lambda each, function=function: function(each, 1), x)
            _both_ways(lambda each: F.layer_norm(each, (200,)) + F.rms_norm(each, (200,)), x)
            torch.fft.rfft(x.float()), torch.fft.fft(x.float(), dim=0), torch.fft.rfft2(x.float())


def convolutions(device):
    for dtype in FLOATS:
        for is_tuned in (False, True):
            with _set(torch.backends.cudnn, "benchmark", is_tuned), _set(torch.backends.cudnn, "allow_tf32", is_tuned):
                for dim, width, groups in ((0, 3, 1), (1, 3, 1), (2, 5, 1), (1, 3, 16), (0, 11, 1), (3, 1, 1)):
                    x = _graded(device, 6, 16, 24, 24, dtype=dtype, dim=dim)
                    weight = _graded(device, 32, 16 // groups, width, width, dtype=dtype)
                    _both_ways(lambda a, b, groups=groups: F.conv2d(a, b, padding=1, groups=groups), x, weight)
                images = torch.rand(16, 3, 64, 64).to(device, dtype)
                _both_ways(F.conv2d, images, torch.full((4, 3, 5, 5), 1 / 75).to(images), images[0, 0, 0, :4])
        _both_ways(F.conv_transpose2d, *(_randn(device, 8, 8, 5, 5, dtype=dtype) for _ in range(2)))
        _both_ways(F.conv3d, _randn(device, 4, 4, 9, 9, 9, dtype=dtype), _randn(device, 8, 4, 3, 3, 3, dtype=dtype))
        _both_ways(F.conv1d, _randn(device, 2, 64, 3000, dtype=dtype), _randn(device, 8, 64, 31, dtype=dtype))


def tails(device):
    for dtype in FLOATS:
        x = torch.linspace(-110, 30, 4096).to(device, dtype)
        for function in (torch.sigmoid, torch.exp, torch.tanh, torch.erfc, F.gelu, F.silu, F.mish, F.softplus):
            _both_ways(function, x), _both_ways(function, x.view(64, 64) / 8)
        for function in (
            F.logsigmoid,
            F.selu,
            F.tanhshrink,
            F.hardswish,
            lambda each: F.gelu(each, approximate="tanh"),
        ):
            _both_ways(function, x), _both_ways(function, x.view(64, 64) / 8)
        logits = _randn(device, 64, 3000, dtype=dtype) * 15
        _both_ways(lambda each: each.softmax(1), logits), _both_ways(lambda each: each.softmax(0), logits)
        _both_ways(lambda each: F.cross_entropy(each, each.argmax(1), reduction="none"), logits)
        _both_ways(lambda each: F.binary_cross_entropy_with_logits(each, (each > 0).to(each), reduction="none"), logits)


def attention(device):
    for dtype in FLOATS:
        for queries, keys, sharpness in ((1, 4096, 1), (128, 128, 0.01), (128, 128, 6), (200, 1500, 2)):
            query, key = (_randn(device, 2, 2, each, 64, dtype=dtype) for each in (queries, keys))
            for value in (_graded(device, *key.shape, dtype=dtype), key.flip(2) + 5):
                _both_ways(F.scaled_dot_product_attention, query * sharpness, key, value)
        for width in (16, 64, 128, 256):  # one key takes all of a row's weight, so its gradient is a cancellation
            query = (_randn(device, 1, 2, 64, width, dtype=dtype) * 20).requires_grad_()
            F.scaled_dot_product_attention(query, query.flip(2), query).float().square().mean().backward()


def half_sums(device):
    for dtype in HALVES:
        for count in (64, 700, 30000):
            index, values = torch.randint(40, (count,)).to(device), _randn(device, count, 16, dtype=dtype)
            base, spread = values.new_zeros(40, 16), index[:, None].expand(-1, 16)
            for each in (values, values.abs(), values.sort(0)[0], torch.full_like(values, 0.3)):
                base.index_add(0, index, each), base.index_put((index,), each, accumulate=True), each.cumsum(0)
                base.scatter_reduce(0, spread, each, "mean"), base.index_reduce(0, index, each, "mean")
                each.sum(0), each.mean(), each.norm(), each.var(0), each.t().logcumsumexp(1), each.logcumsumexp(0)
            _both_ways(lambda table, index=index: F.embedding(index, table), base)
            _both_ways(lambda table, spread=spread: table.gather(0, spread), base)
            _both_ways(lambda table, index=index: F.embedding_bag(index[None], table), base)
        torch.addbmm(base[:8, :8], *(_randn(device, 300, 8, 8, dtype=dtype).abs() for _ in range(2)))


def half_images(device):
    for dtype in HALVES:
        x, grid = _randn(device, 2, 3, 12, 12, dtype=dtype), _randn(device, 2, 50, 50, 2, dtype=dtype) / 4
        for function in (
            lambda each: F.pad(each, (200,) * 4, "replicate"),
            lambda each: F.interpolate(each, size=150, mode="bicubic", antialias=True),
            lambda each: F.interpolate(each[None], size=40, mode="trilinear"),
            lambda each: F.adaptive_avg_pool2d(each, 77) + F.adaptive_max_pool2d(each, 77),
            lambda each: F.max_pool2d(each, 9, 1, 4) + F.avg_pool2d(each, 9, 1, 4),
            lambda each, grid=grid: F.grid_sample(each, grid, align_corners=False),
            lambda each: F.unfold(each, 7, padding=3),
            lambda each: F.batch_norm(each + 30, None, None, training=True) + F.group_norm(each + 30, 1),
        ):
            _both_ways(function, x)
        logits, labels = _randn(device, 16, 5, 128, 128, dtype=dtype), torch.randint(5, (16, 128, 128)).to(device)
        F.cross_entropy(logits, labels), F.mse_loss(logits, logits.flip(0)), F.smooth_l1_loss(logits, logits * 0)


def decompositions(device):
    for size, dtype in (
        (5, torch.float32),
        (31, torch.cfloat),
        (150, torch.float32),
        (512, torch.float32),
        (99, float),
    ):
        low_rank = _randn(device, size, 2, dtype=dtype) @ _randn(device, 2, size, dtype=dtype)
        hard = _conditioned(device, size, 1e9, dtype), low_rank, torch.ones_like(low_rank)
        for matrix in (_randn(device, size, size, dtype=dtype), _graded(device, size, size, dtype=dtype), *hard):
            for function in (linalg.svd, linalg.svdvals, linalg.eigh, linalg.eigvalsh, linalg.qr, linalg.pinv):
                if function in (linalg.eigh, linalg.eigvalsh) and dtype is float and matrix is hard[-1]:
                    continue  # CUDA 13's eigenvectors for it really are far from orthonormal
                with contextlib.suppress(linalg.LinAlgError):
                    function(matrix)
            linalg.lu(matrix), linalg.det(matrix), linalg.slogdet(matrix), torch.geqrf(matrix)
            if size < 200:
                linalg.eig(matrix), linalg.matrix_exp(matrix / size)
    linalg.svd(_randn(device, 500, 3, 3)), linalg.eigh(_randn(device, 500, 20, 20))
    linalg.svd(_randn(device, 9000, 20), full_matrices=False), linalg.qr(_randn(device, 9000, 20))


def solvers(device):
    for size in (3, 40, 600):
        for condition in (10, 1e4, 1e7, 1e10):
            matrix, target = _conditioned(device, size, condition), _randn(device, size, 5)
            linalg.solve_ex(matrix, target), linalg.inv_ex(matrix), linalg.lstsq(matrix[:, :-1], target)
            linalg.lu_solve(*linalg.lu_factor_ex(matrix)[:2], target, adjoint=True)
            linalg.solve_triangular(matrix, target, upper=True)
            linalg.solve_triangular(linalg.qr(matrix)[1], matrix, upper=True)
            factor, status = linalg.cholesky_ex(matrix @ matrix.t())
            if not status:
                torch.cholesky_solve(target, factor), torch.cholesky_inverse(factor)
    points = torch.linspace(0, 1, 300, device=device)
    for jitter in (1e-3, 1e-5, 1e-6, 0):
        linalg.cholesky_ex((-50 * (points[:, None] - points) ** 2).exp() + jitter * torch.eye(300, device=device))
    many = _randn(device, 2000, 4, 4)
    linalg.inv_ex(many), linalg.det(many), linalg.solve_ex(many, many[..., 0]), linalg.cholesky_ex(many @ many.mT)


def seeds_and_checkpoints(device):
    layer = nn.TransformerEncoderLayer(32, 2, 64, 0.2, batch_first=True).to(device)
    for is_reentrant in (False, True):
        x = _randn(device, 4, 16, 32).requires_grad_()
        checkpoint(layer, checkpoint(layer, x, use_reentrant=is_reentrant), use_reentrant=is_reentrant).sum().backward()
    twins = [torch.Generator(device).manual_seed(7) for _ in range(2)]
    for step in range(60):
        torch.manual_seed(step % 3)
        torch.rand(1 + 9000 * step, device=device), torch.randn(100, device=device), torch.randperm(9, device=device)
        with torch.random.fork_rng(device_type=torch.device(device).type):
            torch.randn(8, 8, device=device)
        torch.randn(8, 8, device=device), torch.randn(50, device=device, generator=twins[step % 2])


def many_draws(device):
    for dtype in FLOATS:
        for shape, calls in (((3,), 40), ((64, 1024), 8)):
            x = torch.zeros(shape, device=device, dtype=dtype)
            for _ in range(calls):
                x.normal_(), x.normal_(1000, 0.01), x.uniform_(), x.uniform_(100, 101), x.exponential_(50)
                x.cauchy_(), x.log_normal_(), x.geometric_(0.3), x.random_(200), x.bernoulli_(0.9999)
                F.dropout(x, 0.01), F.rrelu(x - 2, training=True), torch.bernoulli(x.uniform_() ** 9)
    for high in (2, 1000, 2**24 + 1, 2**27 * 3, 2**31 * 3, 2**62):
        torch.randint(high, (60000,), device=device), torch.randperm(min(high, 70000), device=device)
    for size in (0.01, 0.3, 5, 100, 5000, 1e7):
        rates = torch.full((20000,), float(size), device=device)
        torch.poisson(rates), distributions.Gamma(rates, 1).sample(), distributions.Beta(rates, rates).sample()
        distributions.Binomial(rates.ceil(), rates * 0 + 0.3).sample()


def decoding(device):
    for dtype in FLOATS:
        for sharpness in (0, 1, 4, 30):
            weights = (_randn(device, 16, 32000) * sharpness).softmax(1).to(dtype)
            torch.multinomial(weights, 4000, True), torch.multinomial(weights[0].expand(30, -1), 1)
            weights = weights[:, :50].float().softmax(1).to(dtype) * (torch.arange(50, device=device) % 3 > 0)
            for _ in range(30):
                torch.multinomial(weights.repeat(20, 1), 1), torch.multinomial(weights[0], 5)


def ties_and_zeros(device):
    for dtype in (*FLOATS, torch.int64, torch.uint8):
        for shape in ((7,), (40, 300), (3, 70000)):
            x = (torch.randint(-1, 2, shape) * torch.randint(2, shape).float()).to(device).to(dtype)
            for each in (x, x * 0, x.log() if x.is_floating_point() else x):
                each.argmax(), each.argmin(0), each.max(-1), each.min(0), each.topk(3)
                each.sort(stable=True), each.sort(dim=0, descending=True, stable=True)


def shared_memory(device):
    x = _randn(device, 1, 8, 8).requires_grad_()
    for function in (torch.clone, torch.conj_physical, torch.flatten, nn.Dropout(0), nn.Upsample(8), nn.AvgPool1d(1)):
        _both_ways(function, x)
    x = x.detach()
    x.roll(0), x.repeat(1, 1, 1), torch.cat([x]), F.pad(x, (0, 0)), x.sum(0), x.flip(0), x.long().round(), x.pow(1)
    x.sort(0), x.aminmax(dim=0), torch.var_mean(x, 0), x.unique(), torch.broadcast_tensors(x, x[0]), x[:0].neg()
    _both_ways(lambda each: F.scaled_dot_product_attention(*each.unbind()), _randn(device, 3, 2, 2, 32, 32))
    for kind in (nn.LSTM, nn.GRU):
        _both_ways(lambda each, kind=kind: kind(8, 8).to(device)(each)[0], x)
    for kind in (nn.LSTMCell, nn.GRUCell):
        _both_ways(lambda each, kind=kind: kind(8, 8).to(device)(each)[0], x[0])
    for _ in range(4):
        kept = x.cos()
        kept.data.zero_(), torch.cos(x, out=kept)
        if x.is_cuda:
            x.cos().untyped_storage().resize_(0)
