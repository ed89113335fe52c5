"""Rendering at anchor times, and the frames derived between them."""
