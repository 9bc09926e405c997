"""transformers 4.x and 5.x: its own obstacles to mps."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from torchport.api.device import resolve
from torchport.api.move import move_pipeline_models, to
from torchport.compat.patching import Function, wrap
from torchport.core.runtime import Runtime


def settable_pipeline_device(runtime: Runtime, base: ModuleType) -> None:
    """Every release: `pipeline.device = ...` stores whatever it is given, and leaves the model where it was."""

    def get(pipeline: Any) -> Any:
        if "device" not in vars(pipeline):
            raise AttributeError(f"{type(pipeline).__name__!r} object has no attribute 'device'")
        return vars(pipeline)["device"]

    def set_(pipeline: Any, value: Any) -> None:
        model: Any = getattr(pipeline, "model", None)
        # The constructor's own assignment is the first, and it places the model itself.
        if "device" in vars(pipeline) and hasattr(model, "parameters"):
            value = resolve(value)
            if not getattr(model, "hf_device_map", None) or _place(resolve(model.device)) != _place(value):
                move_pipeline_models(pipeline, value)
        vars(pipeline)["device"] = value

    if hasattr(base, "Pipeline"):
        runtime.ledger.set(base.Pipeline, "device", property(get, set_))


def _place(device: torch.device) -> tuple[str, int]:
    return device.type, device.index or 0


def infer_attention_mask(runtime: Runtime, utils: ModuleType) -> None:
    """Releases around 4.42 refuse to infer a mask on mps, which once lacked `isin`. They are known by that error."""
    name = "_prepare_attention_mask_for_generation"
    method = getattr(getattr(utils, "GenerationMixin", None), name, None)
    if "mps" not in getattr(getattr(method, "__code__", None), "co_consts", ()):
        return
    what = "transformers' attention mask inference"
    uses = runtime.events.substitution(what, "the same on the host", "same", "library-patch")

    def retrying_on_host(original: Function) -> Function:
        def prepare(self: object, inputs: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
            try:
                return original(self, inputs, *args, **kwargs)
            except ValueError as error:
                if "mps" not in str(error):
                    raise
            uses.hit()
            host_args, host_kwargs = to((args, kwargs), "cpu")
            return original(self, inputs.cpu(), *host_args, **host_kwargs).to(inputs.device)

        return prepare

    wrap(runtime.ledger, utils.GenerationMixin, name, retrying_on_host)
