"""`torchport doctor`."""

import json
import os

from tqdm import tqdm

from torchport.cli.parser import Parser
from torchport.core.errors import UsageError
from torchport.core.files import write_atomically
from torchport.core.settings import CHOICES, load_settings
from torchport.launch.preflight import check_report_path
from torchport.report.findings import doctor_facts, summary_lines
from torchport.report.html import render
from torchport.verification.doctor.probe_runner import ProbeRunner


def main(argv: list[str]) -> int:
    parser = Parser("doctor", "Say what this machine is, what it lacks and what it gets wrong. Exits 3 if it does.")
    parser.add_argument("--device", metavar="|".join(CHOICES["device"]), help="the device to examine (default: auto)")
    parser.add_argument("--heal", action="store_true", help="remember a cure for each wrong op, for later runs")
    parser.add_argument("--report", metavar="FILE", help="write FILE.json, which holds no personal path, or FILE.html")
    options = parser.parse_args(argv)
    device, environment = load_settings(device=options.device).device, dict(os.environ)
    path = check_report_path(options.report) if options.report else None
    if device == "sim":
        from torchport.sim.environment import enter

        enter(environment)
        device = "mps"

    # `disable=None` draws the bar only on a terminal.
    with tqdm(desc="torchport doctor", unit=" probes", leave=False, mininterval=0.5, disable=None) as bar:

        def progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        report = ProbeRunner(device, options.heal, environment).run(progress)

    print("\n".join([*(f"{label:<12} {text}" for label, text in doctor_facts(report)), *summary_lines(report)]))
    if path:
        text = render(report) if path.lower().endswith(".html") else json.dumps(report, indent=1) + "\n"
        try:
            write_atomically(path, text.encode())
        except OSError as error:
            raise UsageError(f"could not write the report {path}: {error.strerror}. Choose another place.") from None
    return 3 if report["findings"] else 0
