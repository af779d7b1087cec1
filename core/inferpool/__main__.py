from inferpool.cli import main

main()
