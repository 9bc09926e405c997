"""`import torchport.auto` is `torchport run` in one line."""

from torchport.activation.enable import enable

enable()
