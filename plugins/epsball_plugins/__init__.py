"""The built-in plugins. They use only the public API of epsball, as any other plugin does."""
