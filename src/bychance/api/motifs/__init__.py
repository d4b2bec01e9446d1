"""The public motif functions, which load the inputs, call `bychance.motifs`, and wrap the results."""
