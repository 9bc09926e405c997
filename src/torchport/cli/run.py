"""`torchport run`."""

from torchport.cli.program import launch, program_parser


def main(argv: list[str]) -> int:
    parser = program_parser("run", "Run a PyTorch program, unchanged, on the device that this machine has.")
    return launch(*parser.parse_until_program(argv), verify="off")
