"""The errors that are told to a person in one line, without a traceback."""


class HilumError(Exception):
    """Something that the user can put right. The message says what, and how."""


class Refusal(HilumError):
    """A result for this series would not be trustworthy, so none is made."""


class NothingFound(Refusal):
    """The images do not show what the pipeline is made for."""


class Unwanted(HilumError):
    """The series is not one that was asked for."""
