"""The stand-ins for pynvml and nvidia-smi."""
