"""Shares compile caches between pods, so that a kernel is compiled once."""
