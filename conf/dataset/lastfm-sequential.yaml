# HetRec 2011's Last.fm tagging events, as S3-Rec prepared them. A line is a user's items in time order.
defaults: [base, _self_]

name: lastfm-sequential
path: sequences.txt
split: leave_last
source:
  downloads:
    https://raw.githubusercontent.com/RUCAIBox/CIKM2020-S3Rec/master/data/LastFM.txt: sha256:9ded486adb5b0fe9dc761950afa0a9a05e93ff018992e0c52bf11afec529f802
  conversions:
    sequences.txt: {converter: copy, inputs: [LastFM.txt]}
  by_hand: null
  expected: {users: 1090, items: 3646, interactions: 52551}
