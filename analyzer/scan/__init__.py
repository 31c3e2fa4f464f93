"""Config in, operations out."""
