"""Data simulation, the training loop and a recipe for each network."""
