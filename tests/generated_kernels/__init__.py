"""Seeded Triton kernels, and what real Triton gave for them. Nothing here imports torchport.

python -m generated_kernels record FOLDER                       # on an NVIDIA GPU, with tests/ on PYTHONPATH
torchport run --device sim -m generated_kernels compare FILE    # anywhere
"""
