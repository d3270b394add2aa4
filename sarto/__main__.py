from sarto.cli import main

main()
