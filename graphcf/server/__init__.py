"""`graphcf serve`: an HTTP server over a `Recommender` and an events store."""
