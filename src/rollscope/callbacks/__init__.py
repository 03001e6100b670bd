"""Hooks: the base class, what hooks see of a batch, and the callbacks that come with rollscope."""
