"""How the library speaks to its user: one error type and one stream of notices."""

import logging

notices = logging.getLogger("reco_core")
"""Progress at INFO, and at WARNING whatever changed the answer. The commands show both."""


class UserError(ValueError):
    """A mistake that the user can mend. The message reads "where: cause; fix"."""
