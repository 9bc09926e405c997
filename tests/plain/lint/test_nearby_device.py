"""The device that `fix` puts in place of `.cuda()`. On CUDA, each must be the GPU."""

import re

import pytest
from plain.lint.helpers import fixed

MACHINE = "_pick_device()"
MODULE = "class Net(Module):\n    def __init__(self, device):\n        self.device = device\n"
OPTION = "parser.add_argument('--device', default={})\nargs = parser.parse_args()\ndef f():\n    x.cuda()"
CASES = [
    ("def forward(self, x):\n    return x + torch.ones(1).cuda()", "x.device"),
    ("def forward(self, x):\n    h = torch.zeros(x.size(0)).cuda()\n    return self.rnn(x, (h, h))", "x.device"),
    ("def f(n, x: Tensor):\n    mask = torch.ones(n).cuda()\n    return x.masked_fill(mask > 0, 0)", "x.device"),
    ("def f(x):\n    return torch.cat([x[:1], torch.ones(x.shape).cuda()])", "x.device"),
    ("def f(x, y):\n    z.cuda()\n    if x.is_cuda:\n        y = y.cuda()", "x.device"),
    ("def f(scale):\n    return scale * torch.ones(1).cuda()", MACHINE),
    ("def forward(self, ids):\n    return self.table_on_cpu(ids).cuda() * ids.size(0)", MACHINE),
    ("def f(x: Tensor):\n    x = x.cpu()\n    return x.shape, torch.ones(1).cuda()", MACHINE),
    ("def f(x: Tensor):\n    return torch.ones(3).cuda()[x]", MACHINE),
    ("def f(x, device):\n    return x.cuda()", "device"),
    ("device = get_device()\ndef f(x):\n    return x.cuda()", "device"),
    ("def f(x, device=None):\n    return x.cuda()", MACHINE),
    ("def f(x, device='cpu'):\n    return x.cuda()", MACHINE),
    ("def f(x):\n    device = torch.device('cpu')\n    return x.cuda()", MACHINE),
    ("def f(x):\n    device = x.device\n    return x.cuda()", MACHINE),
    ("def f(x):\n    x.cuda()\n    device = get_device()", MACHINE),
    ("def f(x):\n    if a:\n        device = get_device()\n    x.cuda()", MACHINE),
    ("def f(x):\n    for device in devices:\n        x.cuda()", MACHINE),
    (MODULE + "    def step(self, x):\n        return x.cuda()", "self.device"),
    (MODULE.replace("self.device", "self.net = net.cuda()\n        self.device"), "device"),
    ("class Net(Base):\n    def prepare(self):\n        print(self.device)\n        self.net.cuda()", MACHINE),
    ("class Net(Base):\n    def f(self):\n        print(self.device)\n        torch.ones(1).cuda()", "self.device"),
    (OPTION.format("'cuda'"), "args.device"),
    (OPTION.format("'cpu'"), MACHINE),
    (OPTION.format("None"), MACHINE),
    ("def f(x, args):\n    print(args.device)\n    return x.cuda()", "args.device"),
    ("def f(x, args):\n    return x.cuda()", MACHINE),
]


@pytest.mark.parametrize(("text", "device"), CASES)
def test_device(text, device):
    assert re.findall(r"\.to\(([\w.]+(?:\(\))?)\)", fixed(text))[-1] == device
