# UCI Online Retail (Chen, Sain and Guo 2012): a year of one shop's invoices, with returns.
defaults: [base, _self_]

name: online-retail
path: online_retail.csv
split: global_time
source:
  downloads:
    https://archive.ics.uci.edu/static/public/352/online+retail.zip: null
  conversions:
    online_retail.csv: {converter: events, inputs: [Online Retail.xlsx]}
  by_hand: Download the archive from https://archive.ics.uci.edu/dataset/352/online+retail
  expected: null
