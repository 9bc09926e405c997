"""`torchport fix`."""

from torchport.cli.parser import Parser
from torchport.core.messages import say
from torchport.lint.fixing.output import patch, write
from torchport.lint.fixing.plan import plan
from torchport.lint.formats import as_text
from torchport.lint.terminal import count, parse_with_paths, say_skipped, write_out


def main(argv: list[str]) -> int:
    parser = Parser("fix", "Rewrite code that only works on CUDA in portable PyTorch.")
    parser.add_argument("--diff", action="store_true", help="print a patch and change no file")
    parser.add_argument("--unsafe", action="store_true", help="also turn flags such as with_cuda into a `device`")
    options = parse_with_paths(parser, argv)
    changes, outcome = plan(options.paths, unsafe=options.unsafe, to_write=not options.diff)
    if options.diff:
        write_out(b"".join(map(patch, changes)))
        done = f"would change {count(len(changes), 'file')}"
    else:
        done = f"changed {count(write(changes, outcome.skipped), 'file')}"
        write_out(as_text(outcome))
    say_skipped(outcome)
    has_flags = not options.unsafe and any(finding.code == "TP003" for finding in outcome.findings)
    hint = " --unsafe turns flags into devices." if has_flags else ""
    say(f"{done} of {outcome.files}; {count(len(outcome.findings), 'finding')} left.{hint}")
    return 1 if outcome.skipped else 0
