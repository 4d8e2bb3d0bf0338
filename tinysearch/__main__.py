from tinysearch.cli import main

main()
