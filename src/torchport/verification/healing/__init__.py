"""Working round a wrong kernel, now and in later runs. Importing this package imports no torch."""
