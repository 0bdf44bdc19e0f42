# @package _global_
defaults:
  - /tuned/ncl/amazon-books@_global_
