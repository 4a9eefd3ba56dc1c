"""A runner that takes each action for a script of what to tell its client."""

import os

from actwarden.remote import calls
from actwarden.remote.pipes import PipeTransport
from actwarden.remote.runner.relay import ActionRelay
from actwarden.remote.runner.service import Service
from actwarden.results import Artifact, Usage
from actwarden.runtime_guard import Fault, Overrun, StateLoss, messages, protocol, values


def run(relay, sandbox, call, cancel_token):
    def send(message):
        relay._channel.send(message if isinstance(message, bytes) else calls.encode(message))

    def request(number, tool, *arguments):
        send(messages.ToolRequest(number, tool, values.encode((arguments, {})), None, False))

    names = {**vars(messages), **vars(protocol), **globals(), **locals()}
    names |= {"finishes": True, "report": {}, "losses": StateLoss()}
    exec(call.start.action.source, names)
    if names["finishes"]:
        send(protocol.Finished(None))
    reason = relay._await_finish().stop_reason
    sandbox.take_losses = lambda: names["losses"]
    return protocol.Report(**{"stop_reason": reason, "done": messages.Done(1), **names["report"]})


__all__ = ["Artifact", "Fault", "Overrun", "Usage"]  # For the scripts.

ActionRelay.run = run
Service(PipeTransport(0, 1)).run()
os._exit(0)
