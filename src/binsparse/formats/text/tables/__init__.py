"""Tables of entries: edge lists, CSV, TSV and Parquet."""
