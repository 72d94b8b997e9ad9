"""The errors that users are meant to read."""


class EsnfedError(ValueError):
    """Names a cause and its fix. The command prints it without a traceback.

    It may quote a cell value, so a site never sends its text to the hub.
    """


class Refusal(EsnfedError):
    """A site's reason for not answering. It holds no data values, so the hub may read it."""


class MissingColumn(EsnfedError):
    """Its text lists the table's header. `name` alone, which is the job's, may go to the hub."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class TryLater(EsnfedError):
    """The hub or a site is away, and the same command may work once it is back."""


class EsnfedWarning(UserWarning):
    """A result that stands, but that its user should look at twice. The command prints it as a note."""
