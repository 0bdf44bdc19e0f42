"""One file for each model, holding only its mathematics."""
