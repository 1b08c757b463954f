"""A run's record, from a log or from an export, and writing one."""
