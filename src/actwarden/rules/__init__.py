"""The built-in checks, the presets, name patterns, and what to tell a model about each refusal."""
