"""Utilities that every layer may use: files, limits, text parsing, pixel formats and kernel compilation."""
