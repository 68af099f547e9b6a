"""The worker's end of the socket to the controller: one JSON object on each line."""

import json
import socket
from typing import Any

from gradharness.core.result import fields_of


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)

    def send(self, **message: Any) -> None:
        self.socket.sendall(json.dumps(message, default=fields_of).encode() + b"\n")

    def announce(self, **stage: Any) -> None:
        """Says what is about to run, so that a crash or a hang can be blamed on it."""
        self.send(stage=stage)

    def receive(self) -> tuple[dict[str, Any], list[int]] | None:
        """The next request and the descriptors sent with it, or None once the controller is gone.

        The controller waits for each reply, so a read never runs into a second request.
        """
        text, descriptors = b"", []
        while not text.endswith(b"\n"):
            chunk, received, _, _ = socket.recv_fds(self.socket, 1 << 16, 2)
            if not chunk:
                return None
            text += chunk
            descriptors += received
        return json.loads(text), descriptors
