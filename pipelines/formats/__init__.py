"""Reading and writing event recordings."""
