"""Writes a day's next revision, or reuses its newest."""
