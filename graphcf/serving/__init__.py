"""Serving a trained model by user and item ids: queries, filters, recommendations and exports."""
