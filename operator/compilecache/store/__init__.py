"""The shared store: immutable layers under keys. docs/store-format.md is the specification."""
