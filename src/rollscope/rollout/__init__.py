"""The one loop. It knows no algorithm and no kind of env."""
