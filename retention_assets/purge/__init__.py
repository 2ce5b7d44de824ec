"""Decides whether a day may go, and deletes what the gate has proven."""
