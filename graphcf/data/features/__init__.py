"""Item features: from the columns of an items file to one unit row for each item."""
