"""`torchport install`: plans a project's requirements for a machine without CUDA, and has pip or uv install them."""
