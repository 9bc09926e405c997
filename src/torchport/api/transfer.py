"""One request of `torchport.to`, as it applies to a tensor or a module."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import torch

from torchport.api.traced import constant_while_tracing
from torchport.core.errors import NotPortableError, UsageError, not_portable

_NARROWER = {torch.float64: "float32", torch.complex128: "complex64"}


class UnsupportedDtypeError(NotPortableError, TypeError):
    """The device lacks a dtype. A TypeError too, as torch's own error is."""


class Transfer(NamedTuple):
    target: torch.device
    dtype: torch.dtype | None = None
    non_blocking: bool = False

    def dtype_for(self, tensor: torch.Tensor) -> torch.dtype:
        """Integers and booleans are labels and masks, and a real dtype would drop a complex number's imaginary part."""
        if self.dtype is None:
            return tensor.dtype
        is_of_its_kind = tensor.is_complex() if self.dtype.is_complex else tensor.is_floating_point()
        return self.dtype if is_of_its_kind else tensor.dtype

    def may_return_early(self, tensors: list[torch.Tensor]) -> bool:
        """mps reads or writes host memory after a non-blocking copy has returned, even memory that was freed."""
        return self.non_blocking and self.target.type != "mps" and not any(tensor.is_mps for tensor in tensors)

    def tensor(self, tensor: torch.Tensor, path: str) -> torch.Tensor:
        self.check(tensor, path)
        dtype = self.dtype_for(tensor)
        options: dict[str, Any] = {"non_blocking": True} if self.may_return_early([tensor]) else {}
        if dtype == tensor.dtype:
            return tensor.to(self.target, **options)
        # The host casts, because mps can neither read nor write float64, and a download as such may write nothing.
        if tensor.is_mps:
            return tensor.to(self.target).to(dtype)
        if self.target.type == "mps":
            return tensor.to(dtype).to(self.target)
        return tensor.to(self.target, dtype, **options)

    def check(self, tensor: torch.Tensor, path: str) -> None:
        """Ask the device first: torch would fail half way through a module and leave it on two devices."""
        dtype = self.dtype_for(tensor)
        if dtype in _NARROWER and not _has_dtype(self.target, dtype):
            narrower = f"torch.{_NARROWER[dtype]}"
            error = not_portable(
                f"{f'the tensor at {path}' if path else 'the tensor'} {'is' if dtype == tensor.dtype else 'would be'} "
                f"{dtype}, which {self.target.type} does not have",
                f"Pass dtype={narrower}, cast it first with .to({narrower}), keep it on the CPU, "
                "or start the program with `torchport run`, which keeps full precision.",
            )
            raise UnsupportedDtypeError(*error.args) from None

    def check_module(self, module: torch.nn.Module, path: str) -> None:
        for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
            self.check(tensor, f"{path}.{name}")
            is_cast_by_torch = self.dtype is not None and (tensor.is_floating_point() or tensor.is_complex())
            if is_cast_by_torch and self.dtype_for(tensor) != self.dtype:
                raise UsageError(
                    f"cannot cast a module to {self.dtype}: its {path}.{name} is {tensor.dtype}, and torch casts real "
                    "and complex tensors alike. Cast its parts yourself, and leave out dtype."
                )


@constant_while_tracing
def _has_dtype(device: torch.device, dtype: torch.dtype) -> bool:
    try:
        torch.empty(1, dtype=dtype, device=device)
    except TypeError:
        return False
    return True
