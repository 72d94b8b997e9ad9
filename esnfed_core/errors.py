"""The errors that users are meant to read."""


class EsnfedError(ValueError):
    """Names a cause and its fix. The command prints it without a traceback.

    It may quote a cell value, so a site never sends its text to the hub.
    """


class Refusal(EsnfedError):
    """A site's reason for not answering. It holds no data values, so the hub may read it."""


class EsnfedWarning(UserWarning):
    """A result that stands, but that its user should look at twice. The command prints it as a note."""
