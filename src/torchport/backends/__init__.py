"""The real device. Each type has a module of its name, whose `BACKEND` is a subclass of `base.Backend`."""
