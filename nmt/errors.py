"""Errors that a user can act on. Commands print them as one message, with no traceback."""


class UserError(Exception):
    """Bad input. The message names the cause and, where there is one, the fix."""


class CannotRunHere(UserError):
    """Valid settings that this machine cannot run: refused when asked for alone, `skipped` in a sweep."""
