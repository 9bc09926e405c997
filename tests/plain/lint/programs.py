"""Programs written for CUDA. Each sets `result`, a tensor on the GPU, and comes with the values that it must hold."""

import textwrap

from plain.lint.helpers import PRELUDE

PROGRAMS = {
    "placement": (
        """
        a = torch.ones(2).cuda(non_blocking=False) + torch.ones(2).cuda(0) + torch.ones(2, device="cuda:0")
        rank = "0"
        result = a + torch.ones(2).to(f"cuda:{rank}") + torch.ones(2, device=torch.cuda.current_device())
        """,
        [5, 5],
    ),
    "choice and guards": (
        """
        use_cuda = torch.cuda.is_available()
        device = torch.device("cuda:0" if use_cuda else "cpu")
        model = torch.nn.PReLU(init=0.5)
        if use_cuda:
            model = model.cuda()
        if use_cuda:
            torch.cuda.get_device_name()
        result, offset = model(-torch.ones(2, device=device)), torch.ones(2)
        if result.is_cuda:
            offset = offset.cuda(result.get_device())
        if device.type == "cuda":
            torch.cuda.synchronize()
        result = result + offset
        """,
        [0.5, 0.5],
    ),
    "device as a string": (
        """
        device = "cuda"
        x = torch.ones(1)
        if device == "cuda":
            x = x.cuda()
        result = x + torch.ones(1, device=device)
        """,
        [2],
    ),
    "host copy": (
        """
        result = host = torch.arange(2.0).cuda()
        if host.is_cuda:
            host = host.cpu()
        assert host.numpy().sum() == 1
        """,
        [0, 1],
    ),
    "legacy types": (
        """
        def cast(x):
            return x.type(torch.cuda.FloatTensor)
        result = torch.cuda.FloatTensor(2, 1).fill_(1)[:, 0] + torch.cuda.LongTensor([1, 2])
        result = result + cast(torch.ones(2).long())
        """,
        [3, 4],
    ),
    "mixed precision": (
        """
        from torch.cuda.amp import GradScaler, autocast
        weight = torch.nn.Parameter(torch.ones(1, 1).cuda())
        optimizer, scaler = torch.optim.SGD([weight], 0.25), GradScaler(init_scale=4.0)
        with autocast():
            product = weight @ weight
        assert product.dtype == (torch.float32 if weight.is_cpu else torch.float16)
        with autocast(False):
            assert (weight @ weight).dtype == torch.float32
        scaler.scale(product.float().sum()).backward()
        scaler.step(optimizer)
        result = weight[0]
        """,
        [0.5],
    ),
    "seed and wait": (
        """
        torch.cuda.set_device(0)
        def draw():
            torch.cuda.manual_seed(3)
            return torch.rand(2, device="cuda")
        result = draw() - draw()
        torch.cuda.synchronize(); torch.cuda.synchronize()
        """,
        [0, 0],
    ),
    "checkpoint": (
        """
        import os, tempfile
        with tempfile.TemporaryDirectory() as folder:
            torch.save([torch.ones(1).cuda(), torch.ones(1)], path := os.path.join(folder, "a.pt"))
            result, host = torch.load(path)
        assert host.is_cpu
        """,
        [1],
    ),
    "compiled": (
        """
        def add(x):
            return x + torch.ones(1).cuda()
        def main(device=None):  # with the name taken, the fix must call its helper
            return torch.compile(add, backend="eager", fullgraph=True)(torch.ones(1).cuda())
        result = main()  # before a fork
        """,
        [2],
    ),
    "flag": (
        """
        import argparse
        class Net(torch.nn.Module):
            def __init__(self, use_cuda=True):
                super().__init__()
                self.use_cuda = use_cuda and torch.cuda.is_available()
            def forward(self):
                return torch.ones(1).cuda() if self.use_cuda else torch.ones(1)
        parser = argparse.ArgumentParser()
        parser.add_argument("--no-cuda", action="store_true")
        args = parser.parse_args([])
        device = torch.device("cuda" if not args.no_cuda and torch.cuda.is_available() else "cpu")
        assert Net(False)().is_cpu
        result = Net(use_cuda=not args.no_cuda)() + torch.ones(1, device=device)
        """,
        [2],
    ),
}


def source_of(name):
    return PRELUDE + textwrap.dedent(PROGRAMS[name][0])


def outcome_of(text):
    """The result's device type and values."""
    exec(text, namespace := {"__name__": "__main__"})
    return namespace["result"].device.type, namespace["result"].tolist()
