"""Workers as RLlib programs see them, and the hooks that run in them."""
