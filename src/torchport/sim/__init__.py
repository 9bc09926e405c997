"""A simulated Mac for Linux. Importing this package imports no torch."""


def activate() -> None:
    """Give this process and its children a simulated mps device, for good. Does nothing the second time."""
    import os
    import sys

    from torchport.sim import environment

    prepared = dict(os.environ)
    environment.enter(prepared)
    if environment.is_active(prepared):
        from torchport.sim.options import Options

        is_late = "torch" in sys.modules
        from torchport.sim.simulator import Simulator

        Simulator.start(Options.read(prepared), is_late=is_late)
        environment.enter(os.environ)
