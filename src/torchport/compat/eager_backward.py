"""Having torch.compile build a graph's backward pass with its forward pass, rather than inside `backward()`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from torchport.compat.private_names import place
from torchport.core.ledger import Ledger

_SWITCH = "force_non_lazy_backward_lowering"


@contextlib.contextmanager
def compiling_backward_at_once() -> Iterator[None]:
    config, _ = place("config.patch")
    with contextlib.ExitStack() as stack:
        stack.callback((ledger := Ledger()).undo)
        # A backward pass that overwrites its saved tensors refuses `retain_graph=True`, which is not known this early.
        # The `donated_buffer` setting would not do: `backward()` reads it again.
        ledger.set(*place("collect_bw_donated_buffer_idxs"), lambda *args, **kwargs: [])
        if hasattr(config, _SWITCH):
            stack.enter_context(config.patch(_SWITCH, True))
        else:  # torch 2.9 has the switch, but no setting for it
            owner, name = place("AOTConfig.__post_init__")
            check = getattr(owner, name)

            def switch_on(options: Any) -> None:
                check(options)
                setattr(options, _SWITCH, True)

            ledger.set(owner, name, switch_on)
        yield
