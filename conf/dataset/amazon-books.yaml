# Amazon's 2014 book ratings (McAuley et al.), prepared as in the NCL paper.
defaults: [base, _self_]

name: amazon-books
path: Amazon_Books.inter
min_rating: 3
k_core: 15
split: random
source:
  downloads:
    https://snap.stanford.edu/data/amazon/productGraph/categoryFiles/ratings_Books.csv: null
  conversions:
    Amazon_Books.inter: {converter: events, inputs: [ratings_Books.csv]}
  by_hand: >-
    Download ratings_Books.csv, the "ratings only" file of Books, from
    https://cseweb.ucsd.edu/~jmcauley/datasets/amazon/links.html
  expected: {users: 58144, items: 58051, interactions: 2517437}
