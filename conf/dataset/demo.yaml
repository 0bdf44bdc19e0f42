# Generated: clustered preferences, with invented titles and genres.
defaults: [base, _self_]

name: demo
synthetic: {users: 2000, items: 1000, interactions: 60000}
split: random
