"""Answer a request that comes before `initialize` or after `shutdown`, which pygls does not."""

from typing import Any

from lsprotocol import types
from pygls.protocol import LanguageServerProtocol


class Lifecycle(LanguageServerProtocol):
    _has_begun = False

    def handle_message(self, message: Any) -> None:
        method = getattr(message, "method", None)
        self._has_begun |= method == types.INITIALIZE
        if method in (None, types.EXIT) or (self._has_begun and not self._shutdown):
            super().handle_message(message)
        elif hasattr(message, "id"):  # A notification is dropped.
            if self._shutdown:
                error = types.ResponseError(types.ErrorCodes.InvalidRequest, "shutting down")
            else:
                error = types.ResponseError(
                    types.ErrorCodes.ServerNotInitialized, "not initialized"
                )
            self._send_response(message.id, None, error)
