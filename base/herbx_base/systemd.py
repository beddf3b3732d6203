"""Readiness and watchdog messages for systemd. Under any other supervisor they go nowhere."""

import logging
import os
import socket

logger = logging.getLogger(__name__)


def notify(state: str) -> None:
    """Send one line of the sd_notify protocol, such as `READY=1` or `WATCHDOG=1`."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):  # Linux's abstract namespace.
        address = "\0" + address[1:]
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(state.encode(), socket.MSG_DONTWAIT, address)
    except OSError as error:
        logger.warning("cannot tell systemd %s: %s", state, error)
