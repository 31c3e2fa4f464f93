from tests.check.conftest import cache, saved

__all__ = ["cache", "saved"]
