"""`python -m actwarden`."""

from actwarden.cli import main

main()
