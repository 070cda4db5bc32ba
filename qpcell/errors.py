"""The errors that qpcell raises on purpose. Each message is one line: the cause, then the remedy."""


class QpcellError(Exception):
    """Base of every error that is meant for the user to read."""


class InputError(QpcellError, ValueError):
    """A slide, object file or model cannot be used. The command exits with status 1."""


class OutputError(QpcellError, OSError):
    """A result cannot be written where it was asked for. The command exits with status 1."""


class UsageError(QpcellError, ValueError):
    """The options are wrong, whatever the files hold. The command exits with status 2."""


class MissingExtraError(QpcellError, ImportError):
    """The job needs an optional dependency. The command exits with status 1."""
