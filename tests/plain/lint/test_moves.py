"""What `fix` does with a program that may be working on a Mac's CPU."""

import pytest
from plain.lint.helpers import PRELUDE, fix_files, fix_program, fixed, why_not

CHOICE = "device = 'cuda' if torch.cuda.is_available() else 'cpu'\n"
GUARDED = "import torch\ndef place(x):\n    if torch.cuda.is_available():\n        x = x.cuda()\n    return x\n"
MAY_WORK = [
    CHOICE,
    "def f(x):\n    x.cuda()\nif torch.cuda.is_available():\n    net.cuda()",
    "device = 'cuda'\nprint(device)\nif 'cuda' in device and not torch.cuda.is_available():\n    device = 'cpu'",
    "def place(x):\n    return x.cuda()\ntry:\n    x = place(x)\nexcept Exception:\n    pass",
    "class M:\n    def __init__(self):\n        self.w = w.cuda()\ntry:\n    M()\nexcept Exception:\n    pass",
    "device = 'cuda'\ntry:\n    x = x.to(device)\nexcept Exception:\n    pass",
    "with suppress(Exception):\n    x = x.cuda()",
    "device = torch.device('cuda')\ntry:\n    x.to(device)\nexcept Exception:\n    device = torch.device('cpu')",
    "device = 'cuda'\nif which('nvidia-smi') is None:\n    device = 'cpu'",
    "with torch.cuda.amp.autocast():\n    pass",
    "torch.cuda.manual_seed(0)",
]


@pytest.mark.parametrize("text", MAY_WORK)
def test_it_changes_only_with_unsafe(text):
    assert "needs --test COMMAND or --unsafe" in why_not(text)
    assert fix_program(text, unsafe=True) != PRELUDE + text


def test_a_script_that_is_sure_to_stop_has_nothing_to_lose():
    assert fixed(CHOICE + "x.cuda()").endswith("else 'cpu'\nx.to(device)") and "mps" in fixed(CHOICE + "x.cuda()")
    for escape in (
        "if done:\n    raise SystemExit\nx.cuda()",
        "def end():\n    exit()\nend()\nx.cuda()",
        "@skip\ndef f():\n    x.cuda()\nf()",
    ):
        assert "mps" not in fixed(CHOICE + escape)


@pytest.mark.parametrize(
    "line",
    [
        "criterion = torch.nn.CrossEntropyLoss().cuda()",
        "l1 = torch.nn.L1Loss()\nl1.cuda()",
        "torch.nn.Upsample(scale_factor=2).to('cuda')",
        "from losses import Dice\ncriterion = Dice()\ncriterion.cuda()",
        "class Edge(torch.nn.Module):\n    def forward(self, x): pass\nEdge().cuda()",
        "torch.cuda.set_device(args.gpu)",
        "configure(torch.cuda.FloatTensor)",
    ],
)
def test_a_use_of_cuda_that_may_not_raise_proves_nothing(line):
    assert "mps" not in fix_program(CHOICE + line)
    assert "mps" in fix_program(CHOICE + line + "\ntorch.nn.Linear(2, 2).cuda()")


def test_an_import_that_may_fail_is_a_fallback():
    files = {"gpu.py": PRELUDE + "w = w.cuda()", "a.py": "try:\n    from gpu import w\nexcept Exception:\n    w = None"}
    assert fix_files(files)[0]["gpu.py"].decode() == files["gpu.py"]


@pytest.mark.parametrize(
    ("key", "other_file", "is_for_the_cpu"),
    [
        ("best_acc1", "", True),
        ("timesteps", "", False),
        ("loss_weights", "", False),
        ("epoch", "from a import saved\nx = x + saved['table']", False),
    ],
)
def test_a_load_goes_to_the_cpu_only_if_no_use_can_tell(key, other_file, is_for_the_cpu):
    text = f"{PRELUDE}{CHOICE}saved = torch.load(p)\nnet.load_state_dict(saved['net'])\nf(saved['{key}'])"
    after = fix_files({"a.py": text, "b.py": other_file})[0]["a.py"].decode()
    assert ("map_location='cpu'" in after) == is_for_the_cpu


def test_meanwhile_placements_follow_the_choice_or_wait():
    after, findings = fix_files(
        {"a.py": PRELUDE + "def f(x):\n    x.cuda()\nregister(f)\n" + CHOICE + "def g(x):\n    x.cuda()\n"}
    )
    assert after["a.py"].decode().endswith("x.cuda()\nregister(f)\n" + CHOICE + "def g(x):\n    x.to(device)\n")
    assert [finding.code for finding in findings] == ["TP001", "TP002"]


OBSTACLES = [
    (CHOICE + "state = torch.get_rng_state()\ntorch.set_rng_state(state)", "a.py:4 restores the random state"),
    ("x.cuda()\nif torch.cuda.is_available():\n    torch.cuda.set_rng_state(s)", "restores the random state"),
    (CHOICE + "with torch.random.fork_rng():\n    pass", "restores the random state"),
    (CHOICE + "SIZES = {'cuda': 64, 'cpu': 4}\nSIZES[device]", "expects the name"),
    (CHOICE + "with torch.cuda.device(-1 if device == 'cpu' else 0):\n    pass", "on mps would stop at"),
    (CHOICE + "y.type(x.type())", "casts by the name"),
    (CHOICE + "torch.distributed.all_reduce(x)", "collectives"),
    ("torch.distributed.init_process_group('nccl')\ntorch.distributed.all_reduce(x)", "collectives"),
    ("def work(rank):\n    torch.cuda.set_device(rank)\nn = torch.cuda.device_count()\nspawn(work, nprocs=n)", "none"),
    ("x.cuda()\nn = torch.cuda.device_count()\nspawn(f, nprocs=n)\nif n > 0:\n    g()", "has none"),
    ("def train(): pass\nassert torch.cuda.is_available()\nif torch.cuda.is_available():\n    train()", "skipped"),
]


@pytest.mark.parametrize(("text", "reason"), OBSTACLES)
def test_what_would_go_wrong_stops_unsafe_too(text, reason):
    assert reason in why_not(text, unsafe=True) and "--unsafe" not in why_not(text)


def test_a_script_that_was_sure_to_stop_gets_one_worker():
    text = fixed("assert torch.cuda.is_available()\nfor i in range(torch.cuda.device_count()):\n    train(i)")
    assert "range(max(1, torch.cuda.device_count()))" in text and 'assert device.type != "cpu"' in text


@pytest.mark.parametrize(
    "code",
    [
        "config = {'device': 'cuda'}\ndevice = config['device'] if torch.cuda.is_available() else 'cpu'",
        "def run(x, device='cuda'):\n    if not torch.cuda.is_available():\n        device = 'cpu'\n    x.to(device)",
    ],
)
def test_no_finding_is_removed_by_a_move_that_the_program_would_undo(code):
    assert "takes the CPU without CUDA, whichever device is named" in why_not(code, unsafe=True)


def test_a_count_that_a_mac_never_reaches_is_left():
    script = """
        import torch, torch.distributed as dist, shared
        def main():
            assert torch.cuda.is_available()
            dist.init_process_group("nccl")
            device = dist.get_rank() % torch.cuda.device_count()
            dist.barrier()
        main()
    """
    files = {"ddp.py": script, "one.py": "import shared\nprint()", "shared.py": GUARDED}
    assert b"max(" not in fix_files(files, unsafe=True)[0]["ddp.py"]


def test_guarded_placements_follow_the_choice_in_linked_files_only():
    files = {"app/__init__.py": "", "app/model.py": GUARDED, "other.py": GUARDED}
    after, _ = fix_files({**files, "app/train.py": "import torch\nfrom . import model\n" + CHOICE}, unsafe=True)
    assert after["app/model.py"].decode().endswith("def place(x):\n    x = x.to(_pick_device())\n    return x\n")
    assert after["other.py"].decode() == GUARDED


@pytest.mark.parametrize("use", ["x.type(T)", "T([1.0])"])
def test_a_guarded_use_of_a_tensor_type_follows_the_move(use):
    alias = "cuda = torch.cuda.is_available()\nT = torch.cuda.FloatTensor if cuda else torch.FloatTensor\n"
    text = fixed(f"{alias}if cuda:\n    net.cuda()\nif cuda:\n    x = {use}\nnet(x)", unsafe=True)
    assert 'cuda = device.type != "cpu"' in text and "FloatTensor" not in text


def test_scripts_that_share_no_device_code_are_fixed_apart():
    start = "import torch, nets\n"
    after, _ = fix_files({"nets.py": "", "a.py": start + CHOICE, "b.py": start + "def f(x):\n    x.cuda()\n"})
    assert after["a.py"].decode() == start + CHOICE and b".cuda()" not in after["b.py"]


@pytest.mark.parametrize(
    "script",
    ["from layer import Shift as S\ntorch.jit.script(S())", "from layer import add as plus\ntorch.jit.script(plus)"],
)
def test_code_that_another_file_scripts_stays_scriptable(script):
    layer = (
        "import torch\ndef add(x):\n    return x.cuda()\nclass Shift(M):\n    def forward(self, x):\n        add(x)\n"
    )
    after, (finding,) = fix_files({"layer.py": layer, "a.py": PRELUDE + script}, unsafe=True)
    assert after["layer.py"].decode() == layer and "a.py:3" in finding.message
    beside = layer.replace("x.cuda()", "x + torch.ones(x.shape).cuda()")
    assert b".to(x.device)" in fix_files({"layer.py": beside, "a.py": PRELUDE + script})[0]["layer.py"]


@pytest.mark.parametrize("name", ["weights", "labels"])
def test_what_a_moved_program_saves_loads_elsewhere(name):
    text = f"{CHOICE}if saving:\n    torch.save({name}, path)\nelse:\n    {name} = torch.load(path)"
    assert "map_location=dict.fromkeys(['cuda:0', 'mps']" in fix_program(text, unsafe=True)


def test_a_choice_by_a_flag_alone_is_no_fallback():
    wish = "args.cuda = not args.no_cuda\ndevice = torch.device('cuda' if args.cuda else 'cpu')\n"
    assert fixed(wish).endswith("torch.device(_pick_device() if args.cuda else 'cpu')")
    assert "needs --test" in why_not(wish + "try:\n    x.to(device)\nexcept Exception:\n    device = 'cpu'")
    assert "needs --test" in why_not(wish.replace("no_cuda", "no_cuda and torch.cuda.is_available()"))


def test_a_choice_that_follows_a_tensor_asks_the_tensor():
    text = "def f(x):\n    kind = 'cuda' if x.is_cuda else 'cpu'\n    return torch.ones(1, device=kind)\n"
    assert "kind = x.device.type\n" in fixed(text, unsafe=True)
    exact = "kind = 'cuda' if x.is_cuda else 'mps' if x.device.type == 'mps' else 'cpu'\n"
    assert exact in fixed(text + "f(torch.ones(1, device='meta'))", unsafe=True)


@pytest.mark.parametrize(("more", "is_left"), [("", True), ("\n    torch.cuda.set_stream(s)", False)])
def test_a_flag_above_cudas_seed_needs_no_further_check(more, is_left):
    start = CHOICE + "cuda = wanted and torch.cuda.is_available()\nif cuda:\n    net.cuda()\ntorch.manual_seed(0)\n"
    seeding = "if cuda:\n    torch.cuda.manual_seed(0)" + more
    text = fixed(start + seeding, unsafe=True)
    assert "net.to(" in text and text.endswith(seeding) == is_left
