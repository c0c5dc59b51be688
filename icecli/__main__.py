from icecli.cli.main import main

main()
