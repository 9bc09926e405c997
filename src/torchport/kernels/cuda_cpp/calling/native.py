"""The two libraries that every host build needs. Each is loaded once in a process, and stays."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_bool, c_char_p, c_void_p

from torchport.kernels.cuda_cpp import engine
from torchport.kernels.cuda_cpp.building.build import calls_library, runtime_library

_PARAMETERS = {
    "start": (c_void_p, c_void_p),
    "use_copies": (c_bool,),
    "add_op": (c_char_p,),
    "enter": (c_bool,),
    "leave": (),
    "place": (c_void_p, c_bool),
    "prepare_copy": (c_void_p,),
    "is_on_gpu": (c_void_p,),
}


@functools.cache
def running_engine() -> engine.Engine:
    return engine.Engine(runtime_library())


@functools.cache
def calls() -> ctypes.PyDLL:
    """native/calls.cpp."""
    regions = running_engine().region_functions
    library = ctypes.PyDLL(str(calls_library()))
    for name, parameters in _PARAMETERS.items():
        function = getattr(library, f"calls_{name}")
        function.argtypes, function.restype = parameters, c_bool if name == "is_on_gpu" else None
    library.calls_start(*regions)
    return library
