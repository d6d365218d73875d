"""Operations on tensors: read, sort, index, reformat, label, and expand or fold a structure."""
