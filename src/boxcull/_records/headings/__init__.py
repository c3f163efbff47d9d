"""What the columns of a table mean. Files, data frames and Dask share this; it needs no Polars."""
