"""The experiments of `epsball explain`, one file a theory."""
