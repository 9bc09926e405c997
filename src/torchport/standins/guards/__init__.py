"""Reading a program's source to tell whether it can do without a package whose import it guards."""
