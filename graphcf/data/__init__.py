"""Reading, filtering and splitting interaction logs."""
