"""The formats that epsball stores. Each carries a version and is written atomically."""
