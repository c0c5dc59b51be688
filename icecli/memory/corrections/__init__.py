"""Tells a correction from a lookalike by its English wording."""
