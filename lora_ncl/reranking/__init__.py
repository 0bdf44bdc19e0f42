"""Fitting the second stage of `lora_ncl_plus`."""
