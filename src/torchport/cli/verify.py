"""`torchport verify`."""

from torchport.cli.program import launch, program_parser


def main(argv: list[str]) -> int:
    statuses = "Exits 3 on a wrong result, and 4 if nothing could be checked."
    parser = program_parser("verify", f"Run a program and check the device against the CPU. {statuses}")
    parser.add_argument("--all", action="store_true", help="check every call, not just new kinds and samples")
    options, program = parser.parse_until_program(argv)
    return launch(options, program, verify="all" if options.all else "sampled")
