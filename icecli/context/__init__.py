"""Fits what matters into a token budget and renders it."""
