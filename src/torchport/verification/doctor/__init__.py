"""`torchport doctor`: small programs that exercise the device under verification, in a process that may crash."""
