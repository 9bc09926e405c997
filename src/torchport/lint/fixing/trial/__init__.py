"""`fix --test`: trying the fixes on a copy of the project, and keeping those with which a command passes."""
