"""What is done to tensors: read, sort, index, scan, reformat, and expand or fold a structure."""
