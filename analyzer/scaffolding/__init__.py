"""From a gap to an operator folder."""
