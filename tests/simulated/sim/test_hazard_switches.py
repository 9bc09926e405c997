"""Which of two switches for one hazard counts."""

import os

import pytest

from torchport.sim.options import Options
from torchport.sim.tables import hazard_catalog

pytestmark = pytest.mark.sim_mps(hazards=["unresolved-host-name"], no_hazards=["spawn"])


def test_a_name_counts_for_more_than_all():
    assert {*Options().updated(hazards=["all"], no_hazards=["threads"]).hazards} == {*hazard_catalog()} - {"threads"}
    assert Options().updated(hazards=["threads"], no_hazards=["all"]).hazards == ("threads",)


@pytest.mark.sim_mps(hazards=["spawn"], no_hazards=["unresolved-host-name"])
def test_the_closest_marker_wins():
    assert {*Options.read(os.environ).hazards} == {*Options().hazards}
