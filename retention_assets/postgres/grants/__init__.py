"""What `retention setup --grants` prints."""
