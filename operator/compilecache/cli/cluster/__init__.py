"""What the commands do in a cluster."""
