"""Modelled time and memory of a scanned model."""
