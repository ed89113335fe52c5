"""Reading and writing images, videos, timestamps and exposures."""
