"""A simulated Mac for Linux. Importing this package imports no torch."""


def activate() -> None:
    """Give this process and its children a simulated mps device, for good. Does nothing the second time."""
    import importlib
    import os
    import sys

    from torchport.sim import environment
    from torchport.sim.options import Options

    prepared = dict(os.environ)  # so that a failure leaves the children alone
    environment.enter(prepared)
    if environment.is_active(prepared):
        is_late = "torch" in sys.modules
        importlib.import_module("torch")  # first, because a start-up hook that it sets off imports the simulator too
        from torchport.sim.simulator import Simulator

        Simulator.start(Options.read(prepared), is_late=is_late)
        environment.enter(os.environ)
