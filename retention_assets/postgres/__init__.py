"""Connections, and the SQL that reads users' tables."""
