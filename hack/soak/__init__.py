"""Churns pods under several CompileCaches while faults arrive at random."""
