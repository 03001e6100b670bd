"""Objects in child processes, and the values that pass between processes."""
