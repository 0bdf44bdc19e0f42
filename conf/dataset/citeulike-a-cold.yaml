# citeulike-a (Wang, Chen and Li 2013) in Heater's split: held-out articles have no training event.
defaults: [base, _self_]

name: citeulike-a-cold
path: train.csv
valid_path: valid.csv
test_path: test.csv
items_path: items.csv
split: random # unused: each partition has its file
source:
  downloads:
    https://raw.githubusercontent.com/Zziwei/Heater--Cold-Start-Recommendation/7d9e897d8af469b9459054f169e3bfc7aa43458c/data/CiteULike/train.csv: null
    https://raw.githubusercontent.com/Zziwei/Heater--Cold-Start-Recommendation/7d9e897d8af469b9459054f169e3bfc7aa43458c/data/CiteULike/vali.csv: null
    https://raw.githubusercontent.com/Zziwei/Heater--Cold-Start-Recommendation/7d9e897d8af469b9459054f169e3bfc7aa43458c/data/CiteULike/test.csv: null
    https://raw.githubusercontent.com/js05212/citeulike-a/master/item-tag.dat: null
    https://raw.githubusercontent.com/js05212/citeulike-a/master/tags.dat: null
  conversions:
    valid.csv: {converter: copy, inputs: [vali.csv]}
    items.csv: {converter: tags, inputs: [item-tag.dat, tags.dat]}
  by_hand: null
  expected: {users: 5551, items: 16980, interactions: 204986}
