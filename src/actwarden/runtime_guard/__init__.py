"""Runs an action in a confined process. The rest of actwarden uses only what is exported here.

The broker answers the action's requests, and the monitor holds its worker to the limits. They talk
by the session protocol.
"""

from typing import TYPE_CHECKING

from actwarden._util.lazy import on_demand

if TYPE_CHECKING:
    from actwarden.runtime_guard import waiting
    from actwarden.runtime_guard.broker import jobs, tools
    from actwarden.runtime_guard.broker.background_loop import BackgroundLoop
    from actwarden.runtime_guard.broker.dispatcher import Dispatcher
    from actwarden.runtime_guard.broker.handles import Handles
    from actwarden.runtime_guard.broker.network_broker import NetworkBroker
    from actwarden.runtime_guard.broker.proxy.gate_proxy import GateProxy
    from actwarden.runtime_guard.broker.routes import Routes
    from actwarden.runtime_guard.broker.sealing import Sealer
    from actwarden.runtime_guard.broker.tool_broker import Allowance, ToolBroker, ToolSetting
    from actwarden.runtime_guard.kernel.syscalls import REFUSALS, RefusalKind
    from actwarden.runtime_guard.monitor import local_backend, support
    from actwarden.runtime_guard.monitor.grants import Grants
    from actwarden.runtime_guard.wire import messages, protocol, values
    from actwarden.runtime_guard.wire.cancellation import (
        Cancellation,
        CancelToken,
        Fault,
        Overrun,
        Reason,
        Stopped,
    )
    from actwarden.runtime_guard.wire.frames import frame, unframed
    from actwarden.runtime_guard.wire.sandbox import Backend, Sandbox
    from actwarden.runtime_guard.wire.state_loss import StateLoss

__all__ = [
    "REFUSALS", "Allowance", "Backend", "BackgroundLoop", "CancelToken", "Cancellation",
    "Dispatcher", "Fault", "GateProxy", "Grants", "Handles", "NetworkBroker", "Overrun", "Reason",
    "RefusalKind", "Routes", "Sandbox", "Sealer", "StateLoss", "Stopped",
    "ToolBroker", "ToolSetting", "frame", "jobs", "local_backend", "messages", "protocol",
    "support", "tools", "unframed", "values", "waiting",
]  # fmt: skip

# On demand, as a worker imports this package too. `support` loads on Linux only.
_HOMES = {
    "broker": "jobs tools",
    "broker.background_loop": "BackgroundLoop",
    "broker.dispatcher": "Dispatcher",
    "broker.handles": "Handles",
    "broker.network_broker": "NetworkBroker",
    "broker.proxy.gate_proxy": "GateProxy",
    "broker.routes": "Routes",
    "broker.sealing": "Sealer",
    "broker.tool_broker": "Allowance ToolBroker ToolSetting",
    "kernel.syscalls": "REFUSALS RefusalKind",
    "monitor": "local_backend support",
    "monitor.grants": "Grants",
    "wire": "messages protocol values",
    "wire.cancellation": "Cancellation CancelToken Fault Overrun Reason Stopped",
    "wire.frames": "frame unframed",
    "wire.sandbox": "Backend Sandbox",
    "wire.state_loss": "StateLoss",
}

if not TYPE_CHECKING:
    __getattr__ = on_demand(__name__, _HOMES)
