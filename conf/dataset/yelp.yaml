# Yelp's 2020 reviews in RecBole's layout, prepared as in the NCL paper. Its 1,777,765 interactions
# appear to include repeated pairs, so the k-core counts them too.
defaults: [base, _self_]

name: yelp
path: yelp.inter
min_rating: 3
k_core: 15
k_core_unit: events
split: random
source:
  downloads: {}
  by_hand: >-
    In a browser, open RecBole's processed data sets, and download the archive of Yelp's 2020
    release (8,021,122 reviews) into that directory:
    https://drive.google.com/drive/folders/1so0lckI6N6_niVEYaBu-LIcpOdZf99kj
  expected: {users: 45477, items: 30708}
