"""Tests an argument or an address against a rule's conditions."""
