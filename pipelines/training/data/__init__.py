"""Training data: source media, simulated scenes and clips."""
