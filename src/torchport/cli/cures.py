"""`torchport cures`."""

from torchport.cli.parser import Parser
from torchport.core.errors import UsageError
from torchport.verification.healing import store


def main(argv: list[str]) -> int:
    parser = Parser("cures", "List the cures that --heal remembered, for each torch, system and chip.")
    parser.add_argument("--clear", action="store_true", help="forget all of them")
    if parser.parse_args(argv).clear:
        try:
            count = store.clear()
        except OSError as error:
            raise UsageError(f"could not clear {store.folder()}: {error.strerror}. Remove it by hand.") from None
        print(f"forgot {count} cure{'s' * (count != 1)}")
        return 0
    entries, last = sorted(store.load()), None
    for machine, cure, _ in entries:
        if machine != last:
            print(f"{machine.chip} ({machine.device}), torch {machine.torch}, {machine.os}")
        print(f"  {cure.op}: {cure.description}")
        last = machine
    print(f"stored in {store.folder()}" if entries else "no cures are remembered")
    return 0
