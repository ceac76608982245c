"""The places that can hold a store, behind one small interface."""
