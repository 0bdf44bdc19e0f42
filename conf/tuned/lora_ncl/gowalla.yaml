# @package _global_
defaults:
  - /tuned/ncl/gowalla@_global_
