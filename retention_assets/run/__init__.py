"""Finds the days that are due, and takes each through archive, gate and purge."""
