"""Imports bandit without the noise that its plugin loader makes in the application."""

import logging
import warnings


def _is_news(record: logging.LogRecord) -> bool:
    return "'sarif'" not in record.getMessage()  # An optional formatter, which we do not use.


# Under `-W error` this warning would fail the import, and so every check.
warnings.filterwarnings("ignore", "The verify_requirements argument", DeprecationWarning)
_loader_log = logging.getLogger("stevedore.extension")
_loader_log.addFilter(_is_news)
try:
    from bandit.core import blacklisting, extension_loader, utils
    from bandit.core.context import Context
finally:
    _loader_log.removeFilter(_is_news)

__all__ = ["Context", "blacklisting", "extension_loader", "utils"]
