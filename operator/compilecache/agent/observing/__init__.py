"""The factors that a pod's spec does not show, and the files that wait for them."""
