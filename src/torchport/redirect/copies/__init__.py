"""Making copies between mps and the host behave as CUDA's do.

All of them end in `aten::copy_`, but a Python kernel there would slow every cast and clone. So the Python functions
that copy look at their own arguments, and the kernel is added only once a caller turns up that bypasses them.
"""
