"""The operator: admission, status, Events and certificates."""
