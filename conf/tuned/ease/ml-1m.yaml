# @package _global_
# The best on validation of 100, 200, 300, 500, 800, 1,200 and 2,000.
model:
  regularisation: 800.0
