"""The Linux facilities that confine a worker."""
