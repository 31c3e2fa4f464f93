"""Executes a model on operators, and compares it with transformers."""
