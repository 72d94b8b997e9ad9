from esnfed_cli.main import main

main()
