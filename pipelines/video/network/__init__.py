"""The compact video network and its input features."""
