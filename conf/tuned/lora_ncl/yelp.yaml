# @package _global_
defaults:
  - /tuned/ncl/yelp@_global_
