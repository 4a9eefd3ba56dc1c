"""What the monitor does for a policy with `[programs]`. No other policy runs any of it."""
