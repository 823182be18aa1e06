"""Rows in Dask arrays and frames. Importing these modules imports Dask."""
