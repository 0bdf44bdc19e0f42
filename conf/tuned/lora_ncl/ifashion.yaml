# @package _global_
defaults:
  - /tuned/ncl/ifashion@_global_
