"""The exceptions that the command line prints as a message, without a traceback."""


class SweeperError(Exception):
    """An expected failure whose message names the cause."""

    exit_code = 1


class InputError(SweeperError):
    """Invalid user input, detected before any training started."""

    exit_code = 2
