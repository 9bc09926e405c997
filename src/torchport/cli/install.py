"""`torchport install`."""

from torchport.cli.parser import Parser


def main(argv: list[str]) -> int:
    parser = Parser("install", "Install a CUDA project's requirements into the environment that holds torchport.")
    parser.add_argument("targets", nargs="*", metavar="REQUIREMENT|FOLDER", help="a package, or a project's folder")
    parser.add_argument(
        "-r",
        "--requirement",
        action="append",
        default=[],
        metavar="FILE",
        help="a pip requirements file or a conda environment.yml",
    )
    parser.add_argument("-e", "--editable", action="append", default=[], metavar="FOLDER", help="a project, in place")
    parser.add_argument("--dry-run", action="store_true", help="print the requirements, and install nothing")
    parser.add_argument("--platform", choices=("macos", "linux"), help="plan for this system, without CUDA")
    options = parser.parse_intermixed_args(argv)
    if not (options.targets or options.requirement or options.editable):
        parser.error("name what to install, such as `-r requirements.txt`, or `.` for the project in this folder")

    # These take a while to import, which `--help` should not wait for.
    from torchport.requirements.command import install
    from torchport.requirements.reading.arguments import read_request

    request = read_request(options.requirement, options.targets, options.editable)
    return install(request, options.platform, options.dry_run)
