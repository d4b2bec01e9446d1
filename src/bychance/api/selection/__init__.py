"""The public dN/dS functions, which load the inputs, call `bychance.selection` and wrap its results."""
