"""The host's side: it supervises workers and believes nothing that they say."""
