"""Repeated calls of the helper become one `device`."""

import pytest
from plain.lint.helpers import fix_files, fixed

OPTION = 'parser.add_argument("--no-cuda", action="store_true")\nargs = parser.parse_args()\n'
USE_CUDA = "use_cuda = not args.no_cuda and torch.cuda.is_available()\n"
ASKED = 'args = parser.parse_args()\ndevice = _pick_device(args.device)\nuse_cuda = device.type != "cpu"\n'


def test_a_function_asks_once():
    text = fixed("def f(a, b):\n    # both\n    a = a.cuda()\n    for x in b:\n        x.cuda()")
    uses = "    # both\n    a = a.to(device)\n    for x in b:\n        x.to(device)"
    assert text == "def f(a, b):\n    device = _pick_device()\n" + uses


def test_an_option_is_turned_into_a_device_once():
    uses = "if use_cuda:\n    a.cuda()\ndef f(x):\n    if use_cuda:\n        x.cuda()"
    assert fixed(OPTION + USE_CUDA + uses, unsafe=True).endswith(ASKED + uses.replace(".cuda()", ".to(device)"))


def test_the_programs_own_device_moves_up():
    choice = 'device = torch.device("cuda" if use_cuda else "cpu")\n'
    uses = "def f(a, device):\n    a.to(device)\nf(a, device)"
    assert fixed(OPTION + USE_CUDA + choice + uses, unsafe=True).endswith(ASKED + uses)
    assert "# why\ndevice =" in fixed(f"{OPTION}{USE_CUDA}# why\n{choice}{uses}", unsafe=True)


@pytest.mark.parametrize(
    "body",
    [
        "a.cuda()",
        "if c:\n        a.cuda()\n    b.cuda()",
        "c and a.cuda()\n    b.cuda()",
        "a.cuda()\n    b.cuda()\n    device = 1",
        "a.cuda()\n    os.environ['CUDA_VISIBLE_DEVICES'] = c\n    b.cuda()",
        "a.cuda()\n    b.cuda()\n    print(device)",
        "a.cuda()\n    b.cuda()\n    return locals()",
        "a.cuda()\n    return lambda device: b.cuda(non_blocking=True)",
    ],
)
def test_no_variable_where_it_could_be_unset_or_be_seen(body):
    assert "device = _pick_device" not in fixed(f"def f(a, b, c):\n    {body}")


def test_a_module_that_is_imported_gets_no_new_global():
    files = {"a.py": "import torch\nx = A().cuda()\ny = B().cuda()\n", "b.py": "from a import *\n"}
    assert b"\ndevice =" not in fix_files(files)[0]["a.py"]


def test_a_flag_that_is_stored_beside_the_option_is_followed():
    uses = 'args.cuda = not args.no_cuda\ndevice = torch.device("cuda" if args.cuda else "cpu")\nnet.to(device)'
    assert fixed(OPTION + uses, unsafe=True).endswith(ASKED.replace("use_cuda", "args.cuda") + "net.to(device)")
    assert "if args.cuda else" in fixed(f"{OPTION}def off(o):\n    o.cuda = False\n{uses}", unsafe=True)
