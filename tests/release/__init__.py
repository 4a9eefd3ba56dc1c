"""Describes what users can rely on, and holds it against the descriptions in tests/stored.

A description is a flat table of facts. To write one, run this in a checkout of the release:

    PYTHONPATH=path/to/tests python -m release core > path/to/tests/stored/api-VERSION-core.json
"""
