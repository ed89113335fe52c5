"""Spatial registration of an event camera to a frame camera."""
