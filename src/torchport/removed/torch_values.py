"""Removed torch names that no present name equals."""

from operator import attrgetter

PY2, PY3 = False, True
PY37 = True  # "3.7 or later"
string_classes = (str, bytes)

# Of the profiler's averages.
cuda_time_total = property(attrgetter("device_time_total"))
self_cuda_time_total = property(attrgetter("self_device_time_total"))
cuda_memory_usage = property(attrgetter("device_memory_usage"))
self_cuda_memory_usage = property(attrgetter("self_device_memory_usage"))
