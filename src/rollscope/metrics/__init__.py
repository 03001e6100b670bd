"""From what hooks log, and from finished episodes, to the keys of a result."""
