"""Reads the archive back, from the store alone."""
