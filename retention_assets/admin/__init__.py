"""An operator's commands: init, setup, doctor, status, holds and grants."""
