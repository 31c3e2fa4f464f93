"""The error that every expected failure raises."""


class IronAnalyzeError(Exception):
    """A failure that the user can act on: `message` is the cause and `hint` the next step."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message
