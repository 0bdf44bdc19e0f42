"""Tables and figures that compare completed runs."""
