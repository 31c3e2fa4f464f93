"""Runs AIE operators on the CPU, under the rules of the device."""
