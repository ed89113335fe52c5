"""The training recipe of each network."""
