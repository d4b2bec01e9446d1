"""Code shared by the analyses' public functions: inputs, option signatures, reports and workers."""
