# Douban's film lists, the Item-Graph2vec paper's. A list is a user; a film's id is its name.
defaults: [base, _self_]

name: douban
path: doulist_0804_09.json
items_path: movie_0804_09.json
user_column: list_id
item_column: movie_names
items_id_column: movie_name
genres_column: movie_category
min_item_events: 5 # MovieTaster trains on the names that occur at least five times
split: random
source:
  downloads: {}
  by_hand: Download datas/corpus.tar.gz from https://github.com/lujiaying/MovieTaster-Open
  expected: null
