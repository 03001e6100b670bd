"""Workers: copies of the whole loop, in this process, in local processes or on Ray."""
