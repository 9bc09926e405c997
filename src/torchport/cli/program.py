"""What `run` and `verify` share: their options, and starting the program."""

import argparse
import os

from torchport.cli.parser import Parser
from torchport.core.settings import CHOICES, load_settings
from torchport.launch.installers import beside_torch
from torchport.launch.launcher import run_program
from torchport.launch.preflight import check_device, check_provided, check_report_path
from torchport.launch.program import resolve_program, written_for

_HELP = {
    "device": "the device to run on; sim is a simulated Mac (default: auto, the best one present)",
    "written_for": "the device that the program sees (default: auto, read from its code)",
    "float64": "on a device without float64: keep precision, use float32, or stop (default: exact)",
}
_LISTS = {
    "provide": ("PACKAGE", "show this package's stand-in to all code that asks whether it is installed"),
    "truthful": ("MODULE", "show the real device to this module and its submodules (__main__ is the script)"),
}


def _names(text: str) -> list[str]:
    names = text.replace(",", " ").split()
    if not names or any(name.endswith(".py") or os.sep in name for name in names):
        raise argparse.ArgumentTypeError(f"expected a name as `import` takes it, such as flash_attn, not {text!r}")
    return names


def program_parser(command: str, description: str) -> Parser:
    parser = Parser(command, description, "%(prog)s [OPTION...] (script.py | -m module | -c code | command) [ARG...]")
    for name, text in _HELP.items():
        parser.add_argument("--" + name.replace("_", "-"), metavar="|".join(CHOICES[name]), help=text)
    for name, (metavar, text) in _LISTS.items():
        parser.add_argument(f"--{name}", metavar=metavar, action="extend", type=_names, help=f"{text}; repeatable")
    parser.add_argument(
        "--gpus", metavar="N", help="show N GPUs, all on the real device (default: 1, or one for each torchrun rank)"
    )
    parser.add_argument(
        "--rng",
        metavar="native|cuda[:MODEL]",
        help="the numbers that a seed gives: the device's own, or an NVIDIA GPU's (default: native; cuda is an H100)",
    )
    parser.add_argument("--heal", action="store_const", const=True, help="correct wrong results and remember the cure")
    parser.add_argument("--report", metavar="FILE", help="write what happened to FILE.json or FILE.html")
    parser.add_argument("--quiet", action="store_const", const=True, help="print nothing but errors and wrong results")
    return parser


def launch(options: argparse.Namespace, program: list[str], verify: str) -> int:
    given = {name: getattr(options, name) for name in (*_HELP, *_LISTS, "gpus", "rng", "heal", "report", "quiet")}
    settings = load_settings(**given)._replace(verify=verify)
    settings = settings._replace(provide=check_provided(settings.provide))
    command = resolve_program(program)
    if settings.report:
        settings = settings._replace(report=check_report_path(settings.report))
    if settings.written_for == "auto":
        settings = settings._replace(written_for=written_for(program))
    if settings.written_for == "cuda" and settings.device != "cuda":
        command = beside_torch(command)
    environment = dict(os.environ)
    if settings.device == "sim":
        from torchport.sim.environment import enter

        enter(environment)
        settings = settings._replace(device="mps")
    elif settings.device == "mps":
        from torchport.sim.environment import is_active

        if not is_active(environment):
            check_device("mps", command)
    else:
        check_device(settings.device, command)
    return run_program(command, settings, environment)
