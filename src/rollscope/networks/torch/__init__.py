"""Networks that need PyTorch. Nothing imports them unless a policy asks for one."""
