"""All that depends on torch's release: private names, schemas, patching and kernels."""
