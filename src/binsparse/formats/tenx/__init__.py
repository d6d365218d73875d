"""10x Genomics' Cell Ranger output, versions 2 and 3."""
