import argparse
import itertools
import sys

from generated_kernels import generator, records

parser = argparse.ArgumentParser()
commands = parser.add_subparsers(dest="command", required=True)
recording = commands.add_parser("record", help="run kernels under real Triton, and write FOLDER/record.jsonl.xz")
recording.add_argument("folder")
recording.add_argument("--seeds", type=int, default=640)
recording.add_argument("--jobs", type=int, default=6)
recording.add_argument("--seconds", type=float, default=600)
comparing = commands.add_parser("compare", help="run a record's kernels, or those with a WORD in their name")
comparing.add_argument("file", nargs="?", default=records.H100)
comparing.add_argument("words", nargs="*")
options = parser.parse_args()

if options.command == "compare":
    sys.exit(not records.compare(options.file, options.words))
# In turns, so that a record that is cut short has both kinds.
pairs = itertools.zip_longest(generator.probes(), map(generator.generated, range(options.seeds)))
records.record([case for pair in pairs for case in pair if case], options.folder, options.jobs, options.seconds)
records.pack(options.folder, f"{options.folder}/record.jsonl.xz")
