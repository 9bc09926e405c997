"""`fix`: plan every edit in memory, a group of files at a time, then write."""
