"""What tensor subclasses, function modes and dispatch modes are shown."""
