import socket
from pathlib import Path

import pytest
from torch import nn

from torchport.core.errors import NotPortableError
from torchport.standins.apex.parallel import DistributedDataParallel


def test_two_ranks(cli, tmp_path):
    loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    script, environment = Path(__file__).with_name("apex_ranks.py"), {"GLOO_SOCKET_IFNAME": loopback}
    done = cli("run", "--device", "sim", script, tmp_path / "store", env=environment)
    assert done.stdout.count("agreed") == 2, done.stderr


def test_an_option_that_cannot_be_honoured_is_refused():
    with pytest.raises(NotPortableError, match="has no retain_allreduce_buffers"):
        DistributedDataParallel(nn.Linear(1, 1), retain_allreduce_buffers=True)
