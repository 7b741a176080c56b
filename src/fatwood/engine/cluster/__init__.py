"""Runs steps on the workers of a Dask cluster. Only `link` needs Dask to be installed."""
