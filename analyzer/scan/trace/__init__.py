"""Runs a model on tensors that hold no data, and records every call."""
