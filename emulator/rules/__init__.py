"""The rules of the device that can be checked before a design runs."""
