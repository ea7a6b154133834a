"""The errors that a user can put right. Each message is one line: the cause, then the remedy."""


class InputError(ValueError):
    """The data, the settings or the work directory cannot be used as given."""


class DivergedError(FloatingPointError):
    """A loss or a parameter stopped being finite during training."""


def require_at_least(minimum: float, **values: float) -> None:
    """Raises an `InputError` that names the first of `values` below `minimum`."""
    for name, value in values.items():
        if not value >= minimum:
            raise InputError(f"{name} is {value}; set it to {minimum} or more.")
