from tsrt.cli import main

main()
