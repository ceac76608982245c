"""Small tools that know nothing of caches."""
