from graphcf.cli.main import main

main()
