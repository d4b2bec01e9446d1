"""`search` and `align`: load the inputs, call `homology`, and wrap the result."""
