from epsball.cli import main

main()
