# Your own event log: dataset=file dataset.path=clicks.csv. base.yaml lists the options.
defaults: [base, _self_]

name: file
