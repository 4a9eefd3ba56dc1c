"""Sessions of a gate over HTTP."""

from actwarden.integrations.common import needs_extra

with needs_extra("server"):
    from actwarden.integrations.http.app import create_app
    from actwarden.integrations.http.limits import Limits
    from actwarden.integrations.http.serving import bind, run_until_signalled
    from actwarden.integrations.http.tenants import Tenant

__all__ = ["Limits", "Tenant", "bind", "create_app", "run_until_signalled"]
