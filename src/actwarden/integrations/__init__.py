"""One file for each framework or protocol. None is imported until it is asked for."""
