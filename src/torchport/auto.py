"""`import torchport.auto` is `torchport run` in one line."""

from torchport.api.switch import enable

enable()
