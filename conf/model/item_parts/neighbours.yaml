# Shared by every item-vector model.
neighbours: 50 # each of a user's items adds its cosine to the scores of this many nearest items
