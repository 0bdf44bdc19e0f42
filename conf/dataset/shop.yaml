# Generated: a year of purchases with trends, repeats, and new users and items.
defaults: [base, _self_]

name: shop
split: global_time
synthetic: {generator: shop, users: 3000, items: 1500, interactions: 100000} # repeats included
