"""What an alert says, when it repeats, and how it is delivered. Dagster's sensors drive this."""
