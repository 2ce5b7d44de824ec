"""Candidates for a starter configuration."""
