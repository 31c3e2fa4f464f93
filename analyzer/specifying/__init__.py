"""`spec`: everything that it takes to write one operator, in one document."""
