from cursorkit.cli.main import main

main()
