"""The two families of expected error, grouped by what the caller does about them.

A message is one line that gives the cause, the value seen and the remedy.
"""


class HerbxError(Exception):
    """An expected failure, fit to show to a user as it is."""


class RefusedError(HerbxError):
    """The request is wrong or not allowed; repeating it will not help."""


class NewerFormatError(RefusedError):
    """A later Herb-X wrote this. It is not damaged, so nothing may delete or replace it."""


class UnavailableError(HerbxError):
    """Something needed is out of reach for now; the same request may succeed later."""
