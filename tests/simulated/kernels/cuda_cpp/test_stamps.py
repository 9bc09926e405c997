import pytest

from torchport.kernels.cuda_cpp import stamps


def test_a_build_for_another_torch_is_refused(on_mps, tmp_path, monkeypatch):
    (tmp_path / "stale.so").write_text(f"padding{stamps.current()}\0")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("torch.__version__", "9.9.9")
    with pytest.raises(ImportError, match=r"was built for torch 2\..*this is torch 9\.9\.9.*torchport install"):
        import stale  # noqa: F401
