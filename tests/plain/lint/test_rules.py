import pathlib
import re

import pytest
from plain.lint.helpers import codes

from torchport.lint.engine import lint
from torchport.lint.rules import RULES

DOUBLES = "def test(device):\n    torch.ones(1, dtype=torch.float64, device=device)"
CHOICE = "    device = 'cuda' if torch.cuda.is_available() else 'cpu'"
BUILD = "\n    torch.utils.cpp_extension.load('k', ['a.cu'])"
NO_INDEX = "if wanted and torch.cuda.is_available():\n    pass\nelse:\n    args.gpu = -1\n"
FOUND = {
    "TP001": [
        "import pytest\ndef test(monkeypatch):\n    monkeypatch.setattr(a, b)\n    x.to(torch.device('cuda'))",
        "import pytest\ndef test():\n    train(torch.device('cuda'))",
        "x = x.cuda()",
        "x.to('cuda:1')",
        "torch.zeros(1, device=f'cuda:{i}')",
        "device = 'cuda:%d' % i",
        "def f(device='cuda'): pass",
        "from torch import device as D\nD('cuda', 0)",
        "parser.add_argument('--device', default='cuda')",
        "torch.ones(1, device=torch.cuda.current_device())",
        "torch.load(p, map_location='cuda')",
        "def to_cuda(batch):\n    return batch.cuda()",
        "if torch.cuda.is_available():\n    pass\nelse:\n    x.cuda()",
        "if not torch.cuda.is_available():\n    x.cuda()",
        "mask = make(device)\nif ready(x, 'cuda'):\n    x.cuda()",
        "if torch.cuda.is_available() or verbose:\n    x.cuda()",
        "if device.type in ('cuda', 'cpu'):\n    x.cuda()",
        "def f():\n    if not torch.cuda.is_available():\n        print('slow')\n    x.cuda()",
        "def f():\n    if torch.cuda.is_available():\n        return\n    x.cuda()",
        "try:\n    x.cuda()\nexcept KeyError:\n    pass",
        "@click.option('-d', '--device', default='cuda')\ndef f(device): pass",
        "def f(device: str = typer.Option('cuda')): pass",
        "flags.DEFINE_string('device', 'cuda', 'help')",
        "class C:\n    device: str = field(default='cuda')",
        "class C:\n    device: str = field(default_factory=lambda: 'cuda')",
        "where = os.environ.get('DEVICE', 'cuda')",
        "os.environ['TORCH_DEVICE'] = 'cuda'",
        "x.to(options.pop('where', 'cuda'))",
        "where = getattr(args, 'device', None) or 'cuda'",
        "load(name, device_map={'': 'cuda:0'})",
        "where = 'cuda'\nx.to(where)",
        "def load(path, device): pass\nload(p, 'cuda')",
        "torch.device(f'cuda')",
        "devices = [f'cuda:{i}' for i in range(2)]",
        "map(torch.Tensor.cuda, xs)",
        "move = x.cuda\nmove()",
        "def work():\n    x.cuda()\nif __name__ == '__main__':\n    assert torch.cuda.device_count() > 1\n    work()",
        "def f(x, device='cuda'):\n    x.to(device)\nif __name__ == '__main__':\n    f(x, where)\n    f(x)",
        "def f(x, device='cuda'):\n    x.to(device)\ndef g():\n    f(x, where)",
        "def work():\n    x.cuda()\nif __name__ == '__main__' and torch.cuda.is_available():\n    work()",
        "def main():\n    x.cuda()\nif __name__ == '__main__':\n    try: main()\n    except Exception: log()",
        "def _main():\n    x.cuda()\ntry:\n    _main()\nexcept Exception:\n    log()",
        "def train():\n    x.cuda()\nif __name__ == '__main__':\n    if torch.cuda.device_count() > 1: train()",
        "@click.option('--count', required=True, help='of GPUs')\ndef main():\n    x.cuda()",
        "def _f(*xs, device='cuda'):\n    x.to(device)\n_f(x)",
        "if False:\n    pass\nelse:\n    x.cuda()",
        "device = 'xpu' if on_intel else 'cuda'",
        "torch.nn.CrossEntropyLoss(weights).cuda()",
        "torch.nn.BCEWithLogitsLoss(pos_weight=w).cuda()",
        "loss = torch.nn.L1Loss()\nif perceptual:\n    loss = VggLoss()\nloss.cuda()",
        "def f(timed):\n    if slow:\n        timed = torch.cuda.is_available()\n    if timed:\n        x.cuda()",
        "import pytest\ndef test():\n    for device in [torch.device('cuda')]:\n        x.to(device)",
        "if occupy:\n    x.cuda()",
        "pytestmark: list\ndef test():\n    x.cuda()",
        "getattr(x, 'cuda')()",
        "size, device = 1, 'cuda'",
        "load(name, device_map=dict(encoder='cuda'))",
        "from safetensors.torch import load_file\nload_file(p, 'cuda')",
        "@dataclass\nclass C:\n    device_type: str = 'cuda'",
        "parser.add_argument('--device-type', default='cuda')",
        "def f(device='cuda'):\n    return x.cuda() if device == 'cuda' else x",
        "def f(device='cuda'):\n    return x.to(f'{device}:0')",
        "@click.option('--help-on', help='cuda')\ndef f():\n    x.cuda()",
        "x.cuda()  # noqa: E501",
        "x.cuda(), '# noqa'",
    ],
    "TP002": [
        f"import pytest\ndef test_distribution():\n{CHOICE}",
        f"def train_distributed():\n{CHOICE}",
        f"def get_cuda_device():\n{CHOICE}",
        f"import pytest\ndef test_DDPM():\n{CHOICE}",
        f"import pytest\ndef test_non_distributed():\n{CHOICE}",
        f"import pytest\ndef test_uniformly_distributed():\n{CHOICE}",
        "device = torch.device('cuda' if torch.cuda.is_available() else 'cpu')",
        "device = 'cpu' if not torch.cuda.is_available() else 'cuda:0'",
        "if torch.cuda.is_available():\n    device = 'cuda'\nelse:\n    device = 'cpu'",
        "device = 'cpu'\nif torch.cuda.device_count() > 0:\n    device = 'cuda'",
        "device = 'cuda'\nif not torch.cuda.is_available():\n    device = 'cpu'",
        "def get_device():\n    if torch.cuda.is_available():\n        return 'cuda'\n    return 'cpu'",
        "device = 'cuda' if config['use_gpu'] else 'cpu'",
        "ok = torch.cuda.is_available()\nx.to(torch.device('cuda') if ok else torch.device('cpu'))",
        "Tensor = torch.cuda.FloatTensor if torch.cuda.is_available() else torch.FloatTensor",
    ],
    "TP003": [
        "def f(x, use_cuda, device):\n    if use_cuda:\n        x.cuda(device)",
        "def f(x, use_cuda=True, device=0):\n    place(x, use_cuda, device)",
        "def f(use_cuda=True):\n    build(**locals())",
        "@register_to_config\ndef f(use_cuda=True): pass",
        "def f(use_cuda=True): pass\nif args.cuda:\n    x.cuda()",
        "def f(x, with_cuda=True):\n    if with_cuda:\n        x.cuda()",
        "parser.add_argument('--no-cuda', action='store_true')",
        "USE_CUDA = True",
        "@click.option('--cuda/--no-cuda')\ndef f(cuda): pass",
        "class C:\n    use_cuda: bool = field(default=True)",
        "if config.use_gpu:\n    x.cuda()",
        "if config['use_gpu']:\n    x.cuda()",
        "def f(gpu=-1):\n    if gpu >= 0:\n        x.cuda()",
    ],
    "TP004": [
        "def f(x):\n    if not x.is_cuda:\n        return x\n    return x.cpu()",
        "assert not x.is_cuda\nx.numpy()",
        "if x.is_cuda:\n    x = x.cpu()\nx.numpy()",
        "a = x.cpu().numpy() if x.is_cuda else x.numpy()",
        "if x.device.type == 'cuda':\n    x = x.to('cpu')",
    ],
    "TP005": [
        "device = 'mps'\nprint(device.type)",
        "def f(device='cpu'):\n    return device.type",
        "if x.device == 'cpu': pass",
        "from transformers import pipeline\npipe = pipeline('x')\npipe.device = 'mps'",
    ],
    "TP006": [
        "torch.cuda.FloatTensor(3)",
        "x.type('torch.cuda.LongTensor')",
        "isinstance(x, torch.mps.FloatTensor)",
        "from torch.cuda import FloatTensor as T\nT(3)",
    ],
    "TP007": [
        "with torch.cuda.amp.autocast(): pass",
        "from torch.cuda import amp\namp.GradScaler()",
        "from torch.cuda.amp import *\nGradScaler()",
        "torch.autocast(device_type='cuda')",
        "torch.amp.GradScaler()",
        "@torch.cuda.amp.custom_fwd\ndef forward(): pass",
    ],
    "TP008": [
        "torch.cuda.synchronize()",
        "import torch as th\nth.cuda.synchronize()",
        "from torch.cuda import synchronize as wait\nwait()",
        "import torch.cuda as gpu\ngpu.synchronize()",
        "wait = torch.cuda.synchronize\nwait()",
    ],
    "TP009": ["torch.cuda.Event(enable_timing=True)", "from torch.cuda import Stream\nStream()"],
    "TP010": ["torch.cuda.manual_seed_all(0)"],
    "TP011": [
        "data = torch.load(p)\nnet.load_state_dict(data)",
        "torch.load(path)",
        "torch.load(callback.best_model_path)",
        "[torch.load(path) for path in paths]",
        "def train():\n    loss.backward()\nmodel.load_state_dict(torch.load(best_path))",
        "import pytest\ndef test():\n    torch.load(download(name))",
        "from torch import load\nload(path, weights_only=True)",
    ],
    "TP012": [
        "import torch.distributed as dist\ndist.init_process_group('nccl')",
        "def setup(backend='nccl'): pass",
        "backend = os.getenv('BACKEND', 'nccl')",
        "@click.option('--backend', default='nccl')\ndef f(backend): pass",
        "backend = 'nccl'\ntorch.distributed.init_process_group(backend)",
    ],
    "TP013": [
        "def f():\n    device = torch.device('mps')\n    x.double().to(device)",
        f"import pytest\n@pytest.mark.skipif(not torch.mps.is_available(), reason='')\n{DOUBLES}",
        f"import unittest\n@unittest.skipUnless(HAS_MPS, '')\n{DOUBLES}",
        f"import pytest\n@pytest.mark.skipif(OLD, reason='double free')\n{DOUBLES}",
        f"import pytest\n@pytest.mark.parametrize('device', ['cpu', 'mps'])\n{DOUBLES}",
        f"import pytest\n{DOUBLES}\n    skip_if_lacking(device, torch.float64)",
        "class M:\n    def __init__(s):\n        s.b = torch.nn.Buffer(torch.zeros(3, dtype=torch.double))",
        "model.double()\nprint(1)\nmodel.to(device)",
        "x.to(where, torch.float64)",
        "def accuracy(output, labels):\n    return output.argmax(1).eq(labels).double().mean()",
        "torch.zeros(3, dtype=torch.float64, device=x.device)",
        "x.double().to(device)",
        "x.to(device, torch.double)",
        "class A:\n    layer = torch.nn.Linear(2, 2, dtype=torch.float64)",
        "y = torch.from_numpy(a).to(device)\nz = y.float()",
        "def f():\n    device = 'mps' if torch.backends.mps.is_available() else 'cpu'\n    x.double().to(device)",
        "self.register_buffer('b', torch.linspace(0, 1, 5, dtype=torch.float64).sqrt())",
        "import numpy as np\nclass A:\n    w = torch.nn.Parameter(torch.tensor(np.arange(4) / 4))",
        "import numpy as np\ntorch.as_tensor(np.random.RandomState(0).randn(2), device=device)",
        "import numpy as np\ndef send(a):\n    return torch.from_numpy(a).to(device)\nclass A:\n"
        "    def __init__(self, b):\n        self.a = np.cumprod(1 - np.array(b, dtype=np.float64))\n"
        "    def f(self):\n        return send(self.a)",
        "def take(a, t):\n    return torch.from_numpy(a).to(t.device)[t].float()",
        "x = x.to(device)\ny = x.to(torch.float64)",
        "torch.set_default_dtype(torch.float64)\nmodel.to(device)",
        "import numpy as np\ndef f():\n    a = np.zeros(3)\n    return torch.from_numpy(a).to(device)",
        "def forward(self, x):\n    return x.double().sum()",
    ],
    "TP014": [
        "torch.mode(torch.ones(2, device='mps'))",
        "torch.linalg.eig(x)",
        "import pytest\ndef test(device):\n    torch.linalg.eig(x)",
        "import torch.nn.functional as F\nF.ctc_loss(a, b, c, d)",
        "from torch.nn import CTCLoss as Loss\nLoss()",
        "def f(x: torch.Tensor):\n    return x.mode()",
    ],
    "TP015": [
        "if x.device.type == 'mps':\n    raise ValueError('mps has no bfloat16')",
        "def f(x):\n    if x.is_mps:\n        raise ValueError('not on mps')\n    return torch.isin(x, y)",
        "assert device.type != 'mps', 'linalg.cholesky is missing'",
    ],
    "TP016": ["import triton.language as tl", "from flash_attn import flash_attn_func", "import fused_norm_cuda"],
    "TP017": ["assert torch.cuda.is_available()", "if not torch.cuda.is_available():\n    raise SystemExit('no GPU')"],
    "TP018": [
        "torch.cuda.set_device(0)",
        "print(torch.cuda.get_device_name())",
        "def f(gpu=-1):\n    torch.cuda.device(gpu)",
        "if verbose:\n    gpu = -1\ntorch.cuda.device(gpu)",
        "if torch.cuda.is_available():\n    gpu = -1\ntorch.cuda.device(gpu)",
        "gpu = -1\nfor gpu in gpus:\n    torch.cuda.device(gpu)",
        "gpu = 0\ntry:\n    gpu = choose()\nexcept KeyError:\n    gpu = -1\ntorch.cuda.device(gpu)",
        f"{NO_INDEX}args.gpu = 0\ntorch.cuda.device(args.gpu)",
        f"{NO_INDEX}torch.cuda.get_device_name(args.gpu)",
    ],
    "TP019": [
        "ids = list(range(torch.cuda.device_count()))\nsize = 64 // len(ids)",
        "n = torch.cuda.device_count() if torch.cuda.is_available() else 0\nsize = 64 // n",
        "index = rank % torch.cuda.device_count()",
        "n = torch.cuda.device_count()\ndef f(b):\n    return b // n",
        "args.n = int(torch.cuda.device_count())\nsize /= args.n",
        "def share(b, n):\n    return b // n\nshare(8, torch.cuda.device_count())",
        "batch = 8 * torch.cuda.device_count()",
        "last = torch.cuda.device_count() - 1",
        "def gpus():\n    return torch.cuda.device_count()\ndivmod(b, gpus())",
        "size = torch.cuda.device_count()\nmp.spawn(f, args=(size,), nprocs=size)",
        "for i in range(torch.cuda.device_count()):\n    Process(target=f).start()",
    ],
    "TP020": [
        "x.pin_memory().to('mps')",
        "PIN = True\ntorch.empty(2, pin_memory=PIN)",
        "map(torch.Tensor.pin_memory, xs)",
        "x.pin_memory()",
        "torch.empty(3, pin_memory=True)",
        "if not x.is_pinned():\n    x = x.pin_memory()",
    ],
    "TP021": [
        "loader = torch.utils.data.DataLoader(d, num_workers=2)\ndef f():\n    for x in loader: pass\nf()",
        "def make():\n    return torch.utils.data.DataLoader(d, num_workers=2)\nfor x in make(): pass",
        "def f(n):\n    torch.utils.data.DataLoader(d, num_workers=n, collate_fn=lambda rows: rows)",
        "def f():\n    d = Folder(transform=T.Compose([T.Lambda(lambda x: x)]))\n"
        "    torch.utils.data.DataLoader(d, num_workers=1)",
        "def f():\n    class D: pass\n    torch.utils.data.DataLoader(D(), num_workers=1)",
        "class D:\n    def __init__(self):\n        self.file = open(p)\n"
        "def f():\n    torch.utils.data.DataLoader(D(), num_workers=1)",
        "def f():\n    def work(): pass\n    torch.multiprocessing.Process(target=work)",
        "def work(i):\n    return table[i]\nif __name__ == '__main__':\n    table = [1]\n"
        "    with torch.multiprocessing.Pool() as pool:\n        pool.map(work, [0])",
        "from concurrent.futures import ProcessPoolExecutor\nProcessPoolExecutor().map(f, x)",
        "from concurrent.futures import ProcessPoolExecutor\nwith ProcessPoolExecutor() as p:\n    p.map(f, x)",
    ],
    "TP022": [
        f"import os\nif os.getenv('JIT', '1') == '1':{BUILD}",
        f"import os\nif os.getenv('JIT') != '0':{BUILD}",
        f"import os\nif os.getenv('PLAIN'):\n    pass\nelse:{BUILD}",
        "from torch.utils.cpp_extension import load\nfiles = ['a.cpp', 'a.cu']\nload('k', [root / f for f in files])",
        "from torch.utils import cpp_extension\ncpp_extension.load_inline('k', '', cuda_sources=text)",
        "from torch.utils.cpp_extension import CUDAExtension as E\nE('k', files)",
    ],
    "TP023": [
        "model.set_attn_implementation('kernels-community/flash-attn2')",
        "Model.from_pretrained(name, attn_implementation='flash_attention_2')",
        "options = {'attn_implementation': 'flash_attention_3'}",
        "Model.from_pretrained(name, use_flash_attention_2=True)",
        "Trainer(accelerator='cuda')",
        "pipe.enable_xformers_memory_efficient_attention()",
        "import faiss\nfaiss.StandardGpuResources()",
    ],
    "TP024": [
        "if torch.cuda.is_available():\n    torch.cuda.manual_seed_all(0)",
        "if x.is_cuda:\n    torch.cuda.current_stream().synchronize()\ntime.time()",
        "from time import perf_counter as now\nif x.is_cuda:\n    torch.cuda.synchronize()\nnow()",
        "def f():\n    if torch.cuda.is_available():\n        torch.cuda.synchronize()\n    return time.time()",
        "def wait(x):\n    if x.is_cuda:\n        torch.cuda.synchronize()\ndef f():\n    wait(y), perf_counter()",
        "host = torch.get_rng_state()\ngpu = torch.cuda.get_rng_state() if torch.cuda.is_available() else None",
    ],
}
CLEAN = [
    "def f(x):\n    return x.float() if x.device == torch.device('mps') else torch.mode(x)",
    f"import os\nJIT = os.getenv('JIT')\nif JIT == 'True':{BUILD}",
    f"import os\nif os.environ.get('JIT', ''):{BUILD}",
    f"import pytest\n@skipIfMps\n{DOUBLES}",
    "import pytest\n@pytest.mark.skipif(ON == 'mps')\nclass TestA:\n    def test(self, device):\n        torch.mode(x)",
    "import pytest\ndef test(device):\n    skip_if_lacking(device, torch.float64)\n    x.double().to(device)",
    f"import pytest\n@pytest.mark.distributed\n{DOUBLES}",
    f"import pytest\ndef test_gloo():\n{CHOICE}",
    f"def get_mps_device(): pass\ndef get_cuda_device():\n{CHOICE}",
    "import pytest\ndef test(monkeypatch):\n    monkeypatch.setattr(a, b)\n    cached(torch.device('cuda:1'))",
    "import pytest\ndef test():\n    model.device = torch.device('cuda')",
    "class A(BaseTestCase):\n    def test(self, cuda=False):\n        x.to('cuda' if cuda else 'cpu')",
    "class A:\n    def _f(self, x, device='cuda'):\n        x.to(device)\n    def g(self):\n        self._f(x, where)",
    "if False:\n    x.cuda()",
    "from torch import nn\nloss = nn.L1Loss()\nloss = loss.cuda()\nnn.Softmax(dim=1).cuda(), nn.MSELoss().cuda(0)",
    "def f(timed=True):\n    timed = timed and torch.cuda.is_available()\n    if timed:\n        torch.cuda.Event()",
    "import pytest\ndef test(use_cuda):\n    assert key([torch.device('cuda:3')]) == 3",
    "if use_cupy:\n    x.cuda()",
    "def accuracy(output, labels):\n    return output.cpu().argmax(1).eq(labels).double().mean()",
    "if use_engine:\n    import tensorrt\n    x.cuda()",
    "def train():\n    for x in data:\n        loss.backward()\n    model.load_state_dict(torch.load(best_path))",
    "from concurrent.futures import ProcessPoolExecutor\np = ProcessPoolExecutor()\ndef f():\n    p.map(g, x)",
    "@pytest.mark.skip(reason='slow')\ndef test():\n    x.cuda()",
    "@pytest.mark.multi_gpu\ndef test():\n    x.cuda()",
    "pytestmark = [pytest.mark.skipif(not torch.cuda.is_available())]\ndef test():\n    x.cuda()",
    "import unittest\nclass T(unittest.TestCase):\n    def setUp(self):\n        if not torch.cuda.is_available():\n"
    "            self.skipTest('')\n    def test(self):\n        x.cuda()",
    "cases = [pytest.param(torch.device('cuda'), marks=requires_gpu)]",
    "import pytest\nCASES = [{'device': 'cuda'}]\ndef test(): pass",
    "import pytest\ndef test(cuda=False):\n    x.to('cuda' if cuda else 'cpu')\n    if cuda:\n        y.cuda()",
    "import pytest\ndef test(saved):\n    torch.load(saved), torch.linalg.eig(x)",
    "trainer.fit(model)\ntorch.load(callback.best_model_path)",
    "with tempfile.TemporaryFile() as f:\n    torch.load(f)",
    "Mask = Union[torch.BoolTensor, torch.cuda.BoolTensor]",
    "device_str = 'device' if new else 'cuda'",
    "parser.add_argument('--device', default='cuda', choices=['cpu', 'cuda', 'mps'])",
    "def forward(self, x):\n    return x.double().numpy()",
    "def f(x, device='cuda'):\n    x.to(device)\nif __name__ == '__main__':\n    f(x, where)\n    f(x, device=where)",
    "@pytest.mark.skipif(not torch.cuda.is_available())\ndef test(device='cuda:0'):\n    x.to(device)",
    "def work():\n    x.cuda()\nclass T(unittest.TestCase):\n"
    "    @skipIf(no_gpu)\n    def test(self):\n        spawn(work)",
    "def f(device='cuda'):\n    try:\n        return torch.is_autocast_enabled(device)\n"
    "    except TypeError:\n        assert device == 'cuda'",
    "a = [0.5]\nif as_array:\n    a = np.array(a)\nelse:\n    a = torch.tensor(a, device=device)",
    "def f(x):\n    if x.is_cuda:\n        return x.cpu().cumsum(0).to(x.device)\n    return x.cumsum(0)",
    "def seed(using_cuda=False):\n    if using_cuda:\n        torch.backends.cudnn.benchmark = False",
    "def f(device='cuda'):\n    return torch.float16 if device == 'cuda' else torch.float32",
    "def f(device='cuda'):\n    return f'on {device}'\ndef g(device='cuda'):\n    return device.startswith('cuda')",
    "class Backend:\n    device_type: str = 'cuda'\nwanted = args.cuda\ngetattr(torch, 'cuda').is_available()",
    "NEW = hasattr(torch.amp, 'GradScaler')\ntorch.amp.GradScaler(kind) if NEW else torch.cuda.amp.GradScaler()",
    "try:\n    torch.autocast(kind)\nexcept Exception:\n    torch.cuda.amp.autocast()",
    "torch.cuda.amp.GradScaler(enabled=False)",
    "model.double()\nmodel.float()\nmodel.to(device)",
    "ids = list(range(torch.cuda.device_count()))\nif ids:\n    size = 64 // len(ids)",
    "def f():\n    if x.is_cuda:\n        torch.cuda.manual_seed(0)\ntorch.manual_seed(0)",
    "torch.load(tmp_path / 'model.pt')",
    "def f(device='cuda'):\n    print(device, device == 'npu')\ndef test():\n    SimpleNamespace(device='cuda')",
    "p.add_argument('--cuda', action='store_true')\nif __name__ == '__main__':\n    a = p.parse_args()\n    f(a.size)",
    "data = torch.load('train.pt')\nclass A(Dataset):\n    def __getitem__(self, i):\n        torch.load(self.f[i])",
    "def f():\n    if hasattr(torch, 'accelerator'):\n        return\n    torch.cuda.synchronize()",
    "def fused(x):\n    if not x.is_cuda:\n        return False\n    return True\nif fused(x):\n    y.cuda()",
    "def f(device='cuda'):\n    return torch.get_autocast_dtype(device)",
    "try:\n    s = torch.amp.GradScaler(kind)\nexcept AttributeError:\n    s = torch.cuda.amp.GradScaler()",
    "s = torch.amp.GradScaler(kind) if hasattr(torch.amp, 'GradScaler') else torch.cuda.amp.GradScaler()",
    "if version.parse(torch.__version__) < version.parse('2.3'):\n    s = torch.cuda.amp.GradScaler()",
    "os.environ['CUDA_VISIBLE_DEVICES'] = '0'; impl = 'cuda'; names.get('cuda'); torch.load(p, {'cuda:0': 'cpu'})",
    "n = torch.cuda.device_count()\nb // max(n, 1), b // (n or 1), print('%d' % n)\nif n > 1:\n    b //= n",
    "n = torch.cuda.device_count()\nif n == 0:\n    n = 1\nb // n\nworkers = 4 * torch.cuda.device_count()",
    "torch.utils.data.DataLoader(d, pin_memory=True)\nif device.type == 'cuda':\n    x.pin_memory()",
    "class Batch:\n    def pin_memory(self):\n        return self.x.pin_memory()",
    "loader = torch.utils.data.DataLoader(d, num_workers=2)\nif __name__ == '__main__':\n    for x in loader: pass",
    "for x in torch.utils.data.DataLoader(d, num_workers=0, collate_fn=lambda rows: rows): pass",
    "def f():\n    torch.utils.data.DataLoader(Rows(sorted(d, key=lambda r: r)), num_workers=2)",
    "torch.multiprocessing.set_start_method('fork')\ntorch.multiprocessing.Pool()",
    "from torch.utils.cpp_extension import load\nload('k', ['a.cpp'])",
    "Trainer(accelerator='gpu'); kind == 'flash_attention_2'",
    "if torch.cuda.is_available():\n    torch.cuda.synchronize()\n    time.time()",
    "if x.is_cuda:\n    torch.cuda.synchronize()\nelif x.is_mps:\n    torch.mps.synchronize()\ntime.time()",
    "import numpy as np\ntorch.from_numpy(np.zeros(3, np.float32)).to(device), (x * np.ones(3)[0]).to(device)",
    "torch.from_numpy(image).to(device).float(), torch.from_numpy(a).float().to(device)",
    "torch.save(model, best)\nmodel = torch.load(best)\nlabels = torch.load(path)",
    "index = d.index if d.type == 'cuda' else None\nif index is not None:\n    x.cuda(index)",
    "class A:\n    def __init__(self):\n        assert torch.cuda.is_available()\n    def f(self):\n        x.cuda()",
    "if torch.cuda.is_available():\n    x = x.cuda()\n    torch.cuda.synchronize()",
    "if not torch.cuda.is_available():\n    pass\nelse:\n    x.cuda()",
    "y = x.cuda() if torch.cuda.is_available() else x",
    "torch.cuda.is_available() and torch.cuda.synchronize()",
    "has_gpu = torch.cuda.is_available()\ndef f():\n    if has_gpu and timed:\n        torch.cuda.synchronize()",
    "def f(x):\n    if x.device.type != 'cuda':\n        return\n    torch.cuda.Event()",
    "def f():\n    assert torch.cuda.is_available()\n    x.cuda()",
    "def f():\n    if torch.cuda.device_count() == 0:\n        raise OSError\n    x.cuda()",
    "if x.is_cuda:\n    y = y.cuda()",
    "if str(device).startswith('cuda'):\n    torch.cuda.synchronize()",
    "for i in range(torch.cuda.device_count()):\n    torch.cuda.get_device_name(i)",
    "match device.type:\n    case 'cuda':\n        torch.cuda.synchronize()",
    "try:\n    x.cuda()\nexcept (AssertionError, RuntimeError):\n    pass",
    "@pytest.mark.skipif(not torch.cuda.is_available(), reason='')\ndef test():\n    x.cuda()",
    "def _wait():\n    torch.cuda.synchronize()\nif torch.cuda.is_available():\n    _wait()",
    "class A:\n    def cuda(self):\n        return self.x.cuda()",
    "device = 'cuda' if torch.cuda.is_available() else 'mps' if torch.backends.mps.is_available() else 'cpu'",
    "if x.device == torch.device('cuda'): pass",
    "print('cuda'); names = ['cuda', 'cpu']; '''x.cuda()'''  # x.cuda()",
    "def f(torch):\n    torch.cuda.synchronize()",
    "import numba.cuda as cuda\ncuda.synchronize()",
    "def f(x: torch.cuda.FloatTensor): return torch.FloatTensor(3)",
    "torch.cuda.empty_cache(); torch.cuda.device_count(); torch.backends.cudnn.benchmark = True",
    "torch.manual_seed(0)\ntorch.cuda.manual_seed_all(0)",
    "torch.autocast('cuda', enabled=torch.cuda.is_available()); torch.autocast(x.device.type)",
    "torch.load(p, 'cpu'); torch.load(p, map_location=device); torch.load(p, **options); json.load(p)",
    "torch.distributed.init_process_group('nccl' if torch.cuda.is_available() else 'gloo')",
    "x.cpu().double(); x.double().float().to(device); torch.ones(1, dtype=torch.double).to(device, torch.float32)",
    "def f(x):\n    if x.device.type != 'mps':\n        x = x.to(device, torch.float64)",
    "torch.linalg.eig(x.cpu()); frame.mode(); torch.nn.AdaptiveAvgPool3d(1)",
    "if x.is_mps:\n    raise TypeError('mps has no float64')",
    "if x.is_mps:\n    raise TypeError('mps lacks torch.linalg.eig, even in bfloat16')",
    "try:\n    import triton\nexcept ImportError:\n    triton = None",
    "def f(device='cpu'):\n    device = torch.device(device)\n    return device.type, args.device == 'cpu'",
    "def f(use_cuda_graph=True): pass",
    "def f(size, use_cuda=False):\n    return torch.ones(size)",
    "def f(size, use_cuda=None, device=None):\n    return sample(size, use_cuda, device)",
    f"{NO_INDEX}with torch.cuda.device(args.gpu):\n    train()",
    "gpu = -1\nif torch.cuda.is_available():\n    gpu = 0\ntorch.cuda.set_device(gpu)",
    "torch.cuda.device(0 if torch.cuda.is_available() else -1)",
    f"import pytest\ndef test_DDPWrapper():\n{CHOICE}",
    "x.cuda()  # noqa",
    "x.cuda()  # NOQA: E501, TP001 - measured",
    "y = f(\n    x.cuda(),\n)  # noqa: TP001",
    "# torchport: noqa: TP001\nx.cuda()",
]


@pytest.mark.parametrize(("code", "text"), [(code, text) for code, texts in FOUND.items() for text in texts])
def test_finding(code, text):
    assert codes(text) == [code]


@pytest.mark.parametrize("text", CLEAN)
def test_no_finding(text):
    assert codes(text) == []


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("x.is_cuda", "will not match"),
        ("x.device.type == 'cuda'", "will not match"),
        ("torch.cuda.is_available()", "never used"),
    ],
)
def test_a_choice_that_follows_a_tensor_is_a_mismatch(tmp_path, condition, words):
    (path := tmp_path / "a.py").write_text(f"import torch\ndevice = 'cuda' if {condition} else 'cpu'")
    (finding,) = lint([str(path)], "2.13").findings
    assert finding.code == "TP002" and words in finding.message


def test_the_release_decides_what_mps_lacks():
    assert [codes("torch.linalg.qr(x)", release) for release in ("2.9", "2.10.1", "2.13")] == [["TP014"]] * 2 + [[]]
    refusal = "if x.is_mps:\n    raise ValueError('no torch.linalg.qr')"
    assert [codes(refusal, release) for release in ("2.9", "2.13")] == [[], ["TP015"]]


@pytest.mark.parametrize(
    "call, lacks, has", [("torch.take(x, i)", "2.14", "2.15"), ("torch.linalg.eig(x)", "2.15", "2.16")]
)
def test_ops_that_recent_releases_gained(call, lacks, has):
    assert (codes(call, lacks), codes(call, has)) == (["TP014"], [])


def test_no_message_advises_what_an_older_torch_lacks(tmp_path):
    for code, texts in FOUND.items():
        for number, text in enumerate(texts):
            (tmp_path / f"{code}_{number}.py").write_text(f"import torch\n{text}")
    messages = {finding.message for finding in lint(list(map(str, tmp_path.iterdir())), "2.13").findings}
    newer = [message for message in messages if re.search(r"torch\.(accelerator|get_device_module)", message)]
    assert len(messages) > len(RULES) and all("with torch 2.6 or later" in message for message in newer)


def test_every_rule_has_samples_and_a_docs_entry():
    page = (pathlib.Path(__file__).parents[3] / "docs" / "rules.md").read_text()
    assert re.findall(r"^## (TP\d+) (\S+)$", page, re.MULTILINE) == [(rule.code, rule.name) for rule in RULES]
    assert list(FOUND) == [rule.code for rule in RULES]
