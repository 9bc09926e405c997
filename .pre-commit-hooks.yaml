- id: torchport-lint
  name: torchport lint
  description: Find PyTorch code that only works on one device.
  entry: torchport lint
  language: python
  types_or: [python, jupyter]
- id: torchport-fix
  name: torchport fix
  description: Rewrite CUDA-only code in portable PyTorch.
  # The whole repository at once: files that import one another must change together.
  entry: torchport fix .
  language: python
  types_or: [python, jupyter]
  pass_filenames: false
