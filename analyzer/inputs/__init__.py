"""From what a user typed to the files that describe a model."""
