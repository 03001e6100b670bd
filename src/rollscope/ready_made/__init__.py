"""Callbacks that come with rollscope."""
