"""`torchport lint`."""

from torchport.cli.parser import Parser
from torchport.core.messages import say
from torchport.lint.engine import lint
from torchport.lint.formats import FORMATS
from torchport.lint.terminal import count, left_to_run, parse_with_paths, say_skipped, write_out


def main(argv: list[str]) -> int:
    parser = Parser("lint", "Find PyTorch code that only works on one device.")
    parser.add_argument("--format", choices=FORMATS, default="text", help="default: text")
    parser.add_argument("--torch", metavar="X.Y", help="the release whose mps ops count (default: the installed one)")
    options = parse_with_paths(parser, argv)
    outcome = lint(options.paths, options.torch)
    write_out(FORMATS[options.format](outcome))
    say_skipped(outcome)
    if options.format == "text" or not outcome.files:
        say(f"{count(len(outcome.findings), 'finding')} in {count(outcome.files, 'file')}.{left_to_run(outcome)}")
    return 1 if outcome.findings or outcome.skipped else 0
