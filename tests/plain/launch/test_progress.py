import io
import sys

import pytest

from torchport.cli import doctor


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_doctor_draws_its_bar_only_on_a_terminal(monkeypatch, is_terminal):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    def run(runner, progress):
        progress(1, 2)
        raise KeyboardInterrupt

    monkeypatch.setattr(doctor.ProbeRunner, "run", run)
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    with pytest.raises(KeyboardInterrupt):
        doctor.main(["--device", "cpu"])
    assert "torchport doctor" in stream.getvalue() if is_terminal else stream.getvalue() == ""
