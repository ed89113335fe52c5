"""Evaluation of methods against a recording's own frames."""
