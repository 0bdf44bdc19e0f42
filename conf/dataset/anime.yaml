# MyAnimeList's completed and rated titles in 2020, the Item-Graph2vec paper's Anime.
defaults: [base, _self_]

name: anime
path: rating_complete.csv
items_path: anime.csv
items_id_column: MAL_ID
title_column: Name
split: random
source:
  downloads: {}
  by_hand: Sign in, and download the archive from https://www.kaggle.com/datasets/hernan4444/anime-recommendation-database-2020
  expected: null
