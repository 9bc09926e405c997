"""Run right programs that look wrong under `verify(all=True)`, on a device that is taken to be right.

    python tools/verify_awkward.py [--device cuda] [--seed 0] [NAME...]

Exits 1 on a finding, or if a program stops.
"""

import argparse
import inspect
import sys
import time
import warnings

import torch
import verify_awkward_programs

import torchport

PROGRAMS = {
    name: function
    for name, function in inspect.getmembers(verify_awkward_programs, inspect.isfunction)
    if function.__module__ == verify_awkward_programs.__name__ and not name.startswith("_")
}


def is_clean(name, device):
    started, error = time.monotonic(), ""
    with torchport.verify(all=True, quiet=True) as verification:
        try:
            PROGRAMS[name](device)
        except Exception as raised:
            error = f"; stopped by {type(raised).__name__}: {str(raised)[:200]}"
    coverage, seconds = verification.coverage, time.monotonic() - started
    counts = f"{coverage['checked']} of {coverage['calls']} calls checked, {len(verification.findings)} findings"
    print(f"{name}: {counts}, {seconds:.0f} s{error}", flush=True)
    for each in verification.findings:
        print(f"  FINDING {each.overload}, line {each.line}: {each.message} {each.arguments}", flush=True)
    for each in coverage["unchecked"]:
        print(f"  unchecked {each['count']}x {each['op']}: {each['reason']}", flush=True)
    return not verification.findings and not error


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=" ".join(PROGRAMS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.names) - set(PROGRAMS):
        parser.error(f"no program is called {unknown.pop()}; --help lists them")
    warnings.simplefilter("ignore")
    names, clean = options.names or list(PROGRAMS), 0
    for name in names:
        torch.manual_seed(options.seed)
        clean += is_clean(name, options.device)
    print(f"{clean} of {len(names)} clean")
    return int(clean < len(names))


if __name__ == "__main__":
    sys.exit(main())
