from opforge.cli.main import main

main()
