"""Noise schedules, preconditioning and samplers, as plain functions."""
