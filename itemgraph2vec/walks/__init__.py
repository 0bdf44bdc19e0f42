"""node2vec random walks on the item co-occurrence graph."""
