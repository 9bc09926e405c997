"""Distributed programs on a Mac whose own name does not resolve."""

import socket

import pytest
import torch
import torch.distributed as dist
from torch.distributed.elastic.rendezvous import RendezvousParameters, registry

from torchport.core.runtime import Runtime
from torchport.redirect.distributed.host_name import _is_own_unresolved_name

unresolved = pytest.mark.sim_mps(hazards=["unresolved-host-name"])


def reduce_as_a_worker_of_torchrun_standalone(monkeypatch):
    handler = registry.get_rendezvous_handler(RendezvousParameters("c10d", "localhost:0", "run", 1, 1))
    try:
        address = handler.next_rendezvous().bootstrap_store_info
        assert address.master_addr == socket.getfqdn()  # other nodes need the name
        monkeypatch.setenv("MASTER_ADDR", address.master_addr)
        monkeypatch.setenv("MASTER_PORT", str(address.master_port))
        monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", str(handler.use_agent_store))
        dist.init_process_group("gloo", rank=0, world_size=1)
        dist.all_reduce(total := torch.ones(1))
        dist.destroy_process_group()
        return total.item()
    finally:
        handler.shutdown()


@unresolved
def test_without_torchport_the_store_is_not_found(monkeypatch):
    with pytest.raises(dist.DistNetworkError, match="gai error: 8"):
        reduce_as_a_worker_of_torchrun_standalone(monkeypatch)


@unresolved
def test_the_store_is_reached_over_loopback(target, monkeypatch):
    assert reduce_as_a_worker_of_torchrun_standalone(monkeypatch) == 1
    assert "loopback" in [row["code"] for row in Runtime.active.events.as_json()["substitutions"]]


def test_other_hosts_and_a_name_that_resolves_are_left_alone(monkeypatch):
    def resolve(host, port):
        if host != "own":
            raise socket.gaierror(8, "not known")

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(socket, "gethostname", lambda: "own")
    monkeypatch.setattr(socket, "getfqdn", lambda: "1.0.ip6.arpa")
    hosts = ("own", "node2", "localhost", "127.0.0.1", "::1", "1.0.ip6.arpa")
    assert list(filter(_is_own_unresolved_name, hosts)) == ["1.0.ip6.arpa"]
