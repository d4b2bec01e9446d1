"""Scripts that train the models in the package."""
