"""Runs operator tests in a child process, and reports on them."""
