"""Groups the calls of a trace into operations, by what they compute."""
