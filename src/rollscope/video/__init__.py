"""Videos and images, from frames to bytes that can travel."""
