"""One task over many recordings."""
