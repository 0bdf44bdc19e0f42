"""`model=auto`: several retrievers and one ranker, trained on earlier time windows."""
