"""Without this file, pytest would keep the servers of conftest.py for the whole run."""
