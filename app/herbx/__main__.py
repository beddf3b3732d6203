from herbx.cli.main import main

main()
