"""The proxy for `network.http`. Only `pending` may be imported without the extra `http`."""
