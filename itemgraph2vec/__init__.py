"""Item-Graph2vec and other item-vector models."""
